-- The changes to one job that a plain run does not need: metadata, deferring and timers.
-- Invariant: a job that is deferred or scheduled is listed in RQ's registry of that name, and a scheduled one
-- that has a time has a timer in K.due. Whoever moves it on calls `undefer` or `unschedule`.
-- include jobs/_record
-- include maintenance/_clock
-- hot: defer

local function set_metadata(job, ...)
  job.has_metadata = '1'
  call('HSET', job.key, 'more', '1', ...)
end

-- For fields that COMMON covers.
local function set_common_metadata(job, ...)
  if not job.has_metadata then
    job.has_metadata = call('HSETNX', job.key, 'more', COMMON) == 1 and COMMON or '1'
  end
  call('HSET', job.key, ...)
end

local function increase(job, field, amount)
  local value = uint(get_metadata(job, field)) + amount
  set_metadata(job, field, format('%d', value))
  return value
end

local function defer(job, phase, ...)
  move(job, phase, ...)
  buffer('ZADD', K.deferred .. job.queue, now_text, job.id)
end

-- For a time that was counted from now, and so must move if the clock proves to have been fast.
local known_drift
local function note_delay(job, due)
  known_drift = known_drift or notice_jump()
  call('HSET', job.key, 'timer_base', format('%d %d', known_drift, due))
end

-- The timer starts with a serial number, so jobs that fall due together keep their order.
local function schedule(job, phase, at, ...)
  if phase == 'backoff' or job.phase == 'running' then note_delay(job, at) end
  -- A consumer that acknowledges a run hears of the timer in its reply.
  if job.phase ~= 'running' and is_before_next_round(at) then to_wake[job.queue] = true end
  local timer = format('%014d', add(K.settings, 'serial', 1)) .. job.id
  move(job, phase, 'timer', timer, ...)
  set_timer(timer, at)
  buffer('ZADD', K.scheduled .. job.queue, format('%.3f', at / 1000), job.id)
end

local function unschedule(job)
  buffer('ZREM', K.due, call('HGET', job.key, 'timer') or '')
  call('HDEL', job.key, 'timer', 'timer_base')
  buffer('ZREM', K.scheduled .. job.queue, job.id)
end

-- Takes an id out of a list if it is near either end. One that stays is skipped when it is reached.
local function unlist(key, id)
  flush()
  for _, direction in ipairs({1, -1}) do
    if call('LPOS', key, id, 'RANK', direction, 'MAXLEN', 2000) then
      return call('LREM', key, direction, id)
    end
  end
end

-- A job of a sub-queue is in RQ's list instead while it waits for importing to reach it.
local function unlist_ready(job)
  if job.subqueue then unlist(ready_list(job.queue, job.subqueue), job.id) end
  unlist(K.queue .. job.queue, job.id)
end
