-- Repairs, after a step back of the clock, the times of one job: its age, its timer and its next tick.
-- Invariant: a delay is moved, but a time that the user named is not.
-- include maintenance/_step_back
-- include scripting/_timestamps

local DEAD_LETTER_OFFSET, READER_LEASE = 1e10, 60000
local JOB_FIELDS = {
  'ready', 'head_since', 'unknown_since', 'declared_at', 'since', 'timer', 'timer_base', 'not_before',
  'scheduled_for', 'error', 'cron', 'last_job', 'fired', 'direct', 'created_at', 'first_call', 'last_call',
  'waiting_since', 'woke_at',
}

-- A delay ends as long after it was set as it was meant to. Time that the clock gained counts as passed.
local function due_by(timer_base)
  local set_drift, set_due = string.match(timer_base or '', '^(%S+) (%d+)$')
  return set_due and format('%d', math.max(uint(set_due) + math.min(drift - signed(set_drift), 0), 0))
end

-- The direct call notes no drift. A job that was created in the future got its delay before the step.
local function repair_direct_delay(job, f)
  local was = call('ZSCORE', K.scheduled .. job.queue, job.id)
  if not was then return end
  if not f.timer_base and (stamp_to_microseconds(f.created_at) or 0) / 1000 > now + 1 then
    f.timer_base = format('%d %d', drift + step_back, uint(was * 1000 + 0.5))
    call('HSET', job.key, 'timer_base', f.timer_base)
  end
  local due = due_by(f.timer_base)
  if due then
    call('ZADD', K.scheduled .. job.queue, format('%.3f', due / 1000), job.id)
    call('HSET', K.clock, 'moved_timers', '1')
  end
end

local function repair_timer(job, f)
  if f.direct and not job.phase then return repair_direct_delay(job, f) end
  local was = f.timer and call('ZSCORE', K.due, f.timer) or job.phase == 'after' and f.not_before
  local due = was and due_by(f.timer_base)
  if not due or due == was then return end
  if job.phase == 'after' then
    f.not_before = due
    call('HSET', job.key, 'not_before', due)
  else
    call('ZADD', K.due, 'XX', due, f.timer)
    call('ZADD', K.scheduled .. job.queue, 'XX', format('%.3f', due / 1000), job.id)
  end
  for _, name in ipairs({'since', 'scheduled_for'}) do
    if f[name] == was then call('HSET', job.key, name, due) end
  end
  call('HSET', K.clock, 'moved_timers', '1')
end

local function repair_score(key, id)
  local moment = uint(call('ZSCORE', key, id))
  if moment > now then call('ZADD', key, format('%d', not_in_future(moment)), id) end
  return moment > now and not_in_future(moment)
end

local function repair_job(id)
  local job, f = load(id), {}
  if not job or has_ended(job) then return end
  for i, value in ipairs(call('HMGET', job.key, unpack(JOB_FIELDS))) do f[JOB_FIELDS[i]] = value end
  -- The age of a job that has yet to fall due starts when it does.
  local starts_later = job.phase == 'delayed' and f.since == call('ZSCORE', K.due, f.timer or '')
  local past_times = {
    'ready', 'head_since', 'unknown_since', 'declared_at', 'first_call', 'last_call', 'waiting_since', 'woke_at',
  }
  if not starts_later then past_times[#past_times + 1] = 'since' end
  for _, name in ipairs(past_times) do
    if uint(f[name]) > now then call('HSET', job.key, name, format('%d', not_in_future(uint(f[name])))) end
  end
  repair_timer(job, f)
  if STATUS[job.phase] == 'deferred' then repair_score(K.deferred .. job.queue, id) end
  if job.phase == 'ready' and job.subqueue and uint(f.ready) > now then
    call('ZADD', K.deferred .. job.queue, 'XX', format('%d', IN_SUBQUEUE + not_in_future(uint(f.ready))), id)
  end
  local cause = job.queue .. '\n' .. job.task .. '\n' .. (f.error or '')
  local died = job.phase == 'dead' and repair_score(K.dead .. cause, id)
  if died then call('ZADD', K.failed .. job.queue, 'XX', format('%.3f', DEAD_LETTER_OFFSET + died / 1000), id) end

  -- Only a scheduler can work out a schedule's next tick. One that ran in format 1 has no record of which did.
  local tick = (f.fired or f.cron and not f.last_job) and call('ZSCORE', K.schedules, id)
  if tick and tonumber(tick) > now / 1000 then
    call('HSET', job.key, 'rewound', tick)
    call('ZADD', K.schedules, format('%d', now / 1000), id)
  end
end

local function repair_readers(id)
  rescore(K.readers .. id, now + READER_LEASE, SLICE, function() return now + READER_LEASE end)
end
