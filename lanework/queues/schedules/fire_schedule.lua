#!lua
-- One tick of a schedule: enqueues a fresh job and sets the next tick, if nobody else has done so.
-- ARGV: the schedule's id, the score and created_at that were read, the new job's id, the tick and the
-- next one in seconds, what makes the tick's idempotency key its own, rq-scheduler's meta for after the tick
-- ('' if it stays as it is, or 'last' if no tick is to follow), and the new record of the ticks that are spent.
-- With '' for the tick, it only sets the next one.
-- Returns {'fired'}, {'moved'}, {'gone'}, {'skipped', the earlier job's id}, or {'refused', why, 1 if that is news}.
-- include enqueue/_new_job
-- include imports/_rq_hashes

local id, score, created_at, job_id, tick, next_tick, key_suffix, meta, fired = unpack(ARGV)
local schedule = load(id)
if not schedule or call('ZSCORE', K.schedules, id) ~= score then return {'gone'} end
local f = call('HMGET', schedule.key, 'created_at', 'last_job', 'tick_options', 'tick_lane', 'refused_tick')
if (f[1] or '') ~= created_at or schedule.status == 'queued' then return {'gone'} end
if schedule.status == 'canceled' then
  call('ZREM', K.schedules, id)
  return {'gone'}
end

local function move_on()
  call('ZADD', K.schedules, next_tick, id)
  call('HSET', schedule.key, 'due', next_tick)
  call('HDEL', schedule.key, 'rewound')
  if fired ~= '' then call('HSET', schedule.key, 'fired', fired) end
  call('PERSIST', schedule.key)
end

if tick == '' then
  move_on()
  return {'moved'}
end
-- The clock has stepped back since the caller read it.
if tonumber(tick) > now / 1000 then return {'gone'} end

local earlier = f[2] and load(f[2])
local status = earlier and (STATUS[earlier.phase] or earlier.status)
if status == 'queued' or status == 'deferred' or status == 'started' then
  move_on()
  return {'skipped', earlier.id}
end

local function enqueue_own()
  local options = cjson.decode(f[3])
  options.scheduled_for = tick .. '000'
  options.idempotency_key = options.idempotency_key and options.idempotency_key .. key_suffix
  return take_in(job_id, schedule.queue, schedule.task, call('HGET', schedule.key, 'data') or '',
    f[4] ~= '' and f[4], options)
end

-- A copy of what rq-scheduler wrote is adopted like any stock job, so all its options count.
local function enqueue_copy()
  local admission, key = admission_of(schedule.queue), K.job .. job_id
  if admission.closed then return nil, 'closed' end
  if admission.max_waiting and is_full(admission, schedule, admission.max_waiting) then return nil, 'full' end
  require_memory(admission.roomy_until)
  call('COPY', schedule.key, key)
  call('PERSIST', key)
  call('HDEL', key, 'phase', 'last_job', 'refused_tick', 'fired')
  call('HSET', key, 'tick_of', id, 'due', tick, 'created_at', timestamp())
  offer(key, job_id, schedule.queue)
  return job_id
end

schedule.lane = nil
local enqueued, refusal = (f[3] and enqueue_own or enqueue_copy)()
if not enqueued then
  -- The schedule stays due, so its latest tick runs when the queue takes jobs again.
  call('HSET', schedule.key, 'refused_tick', tick)
  return done({'refused', refusal, f[5] ~= tick and 1 or 0})
end

if meta == 'last' then
  call('ZREM', K.schedules, id)
  call('DEL', schedule.key)
else
  move_on()
  call('HSET', schedule.key, 'last_job', enqueued)
  if meta ~= '' then call('HSET', schedule.key, 'meta', meta) end
end
return done({'fired'})
