#!lua
-- Enqueues the job for one tick of a schedule and sets the next tick, unless another scheduler has done so.
-- Input: ARGV is
--   the schedule's id, and its score and created_at as they were read
--   the new job's id
--   the tick and the next tick, in seconds. With '' for the tick, it only sets the next one. With '' for the
--   next, it is an operator's extra run, which neither a pause nor the last tick's job stops
--   a suffix that makes the job's idempotency key differ from those of other ticks
--   rq-scheduler's meta for after the tick: '' if it stays as it is, or 'last' if no tick is to follow
--   the new record of which ticks have fired, or ''
--   for a job that belongs on another shard: its address, this shard's, and '1' if the last tick's job has not ended
-- Output: {'fired'}, {'moved'} if it only set the next tick, {'gone'} if what was read is out of date,
--   {'skipped', the id of the last tick's job, which has not ended}, or {'refused', why, 1 if that is new}.
-- Errors: OOM if Redis is full or nearly so. The schedule then stays due.
-- include enqueue/_admission
-- include imports/_rq_ready
-- include schedules/_runs

local id, score, seen_created_at, job_id, tick, next_tick, key_suffix, meta, fired = unpack(ARGV)
local address, own_address, is_last_unended = unpack(ARGV, 10, 12)
local entry = load(id)
if not entry or call('ZSCORE', K.schedules, id) ~= score then return {'gone'} end
local created_at, last_job, tick_options, tick_lane, refused_tick, paused =
  unpack(call('HMGET', entry.key, 'created_at', 'last_job', 'tick_options', 'tick_lane', 'refused_tick', 'paused'))
local is_extra = next_tick == ''
if is_extra and last_job == job_id then return {'fired'} end -- The reply to an earlier try was lost.
if (created_at or '') ~= seen_created_at or entry.status == 'queued' then return {'gone'} end
if entry.status == 'canceled' then
  call('ZREM', K.schedules, id)
  return {'gone'}
end

local function set_next_tick()
  call('ZADD', K.schedules, next_tick, id)
  call('HSET', entry.key, 'due', next_tick)
  call('HDEL', entry.key, 'rewound')
  if fired ~= '' then call('HSET', entry.key, 'fired', fired) end
  call('PERSIST', entry.key)
end

if tick == '' or paused and not is_extra then
  set_next_tick()
  return {'moved'}
end
-- The clock has stepped back since the caller read it.
if tonumber(tick) > now / 1000 then return {'gone'} end

local earlier = not is_extra and last_job and load(last_job)
local status = earlier and (STATUS[earlier.phase] or earlier.status)
if status == 'queued' or status == 'deferred' or status == 'started' or is_last_unended == '1' and not is_extra then
  set_next_tick()
  return {'skipped', last_job}
end

-- A schedule that Lanework wrote holds its job's lane and options.
local function admit_tick()
  local options = cjson.decode(tick_options)
  options.scheduled_for = tick .. '000'
  options.idempotency_key = options.idempotency_key and options.idempotency_key .. key_suffix
  local data = call('HGET', entry.key, 'data') or ''
  if not address then return admit_new(job_id, entry.queue, entry.task, data, tick_lane, options) end
  local refusal = check_queue({queue = entry.queue}, false)
  if refusal then return nil, refusal end
  send(address, 'job', job_id, entry.queue, entry.task, data, tick_lane, options, {'tick_of', id .. '@' .. own_address})
  return job_id
end

-- A schedule that rq-scheduler wrote is an RQ job. A worker imports a copy of it, so that all RQ's options apply.
local function store_tick_for_import()
  local job = {id = job_id, key = K.job .. job_id, queue = entry.queue}
  local refusal = check_queue(job, true)
  if refusal then return nil, refusal end
  call('COPY', entry.key, job.key)
  call('PERSIST', job.key)
  call('HDEL', job.key, 'phase', 'last_job', 'refused_tick', 'fired', 'paused', 'runs')
  call('HSET', job.key, 'tick_of', id, 'due', tick, 'created_at', timestamp())
  store_for_import(job, 0)
  return job_id
end

local enqueued, refusal = (tick_options and admit_tick or store_tick_for_import)()
if not enqueued then
  -- The schedule stays due, so its latest tick runs when the queue takes jobs again.
  if not is_extra then call('HSET', entry.key, 'refused_tick', tick) end
  return done({'refused', refusal, refused_tick ~= tick and 1 or 0})
end

if meta == 'last' then
  call('ZREM', K.schedules, id)
  call('DEL', entry.key)
else
  if not is_extra then set_next_tick() end
  call('HSET', entry.key, 'last_job', enqueued)
  if enqueued == job_id then add_schedule_run(entry, job_id, tick) end
  if enqueued == job_id and tick_options and not address then
    call('HSET', K.job .. job_id, 'more', '1', 'tick_of', id)
  end
  if meta ~= '' then call('HSET', entry.key, 'meta', meta) end
end
return done({'fired'})
