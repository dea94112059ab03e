-- A job's waits: its sleeps, the signals that it waits for and the jobs that it has called. Each is an entry of
-- K.steps. While it is pending, that is 'W' and msgpack of {kind, deadline or 0, the called job, whether the call
-- made that job, the address of the shard that will end it if there are shards}. It ends as a step does, with
-- 'D<value>', or with 'F' and msgpack of {error class, job, message}.
-- The job's field `waits` is msgpack of the names of those that are pending.
-- Invariants:
--   A wait is pending from when a run asks for it, so nothing that happens before the run has ended is missed.
--   A job in phase 'waiting' has a pending wait, and heads its lane. It becomes ready as soon as any of them ends.
--   It has a timer only if one of them has a deadline.
-- include jobs/_job

-- The score in K.scheduled of a job with no deadline. `ENDLESS` in jobs/records.py is the same.
local ENDLESS = '10000000000'
local DONE_WITH_NONE, STEP_BYTES = 'D\192', 150

local function pending_waits(job)
  return unpacked(call('HGET', job.key, 'waits')) or {}
end

local function save_pending_waits(job, names)
  if names[1] then set_metadata(job, 'waits', cmsgpack.pack(names)) else call('HDEL', job.key, 'waits') end
end

-- Nil unless the wait is pending.
local function read_wait(job, name)
  local record = call('HGET', K.steps .. job.id, name) or ''
  local fields = string.sub(record, 1, 1) == 'W' and unpacked(string.sub(record, 2))
  return fields and {
    kind = fields[1], deadline = uint(fields[2]), called = tostring(fields[3]), is_own = fields[4],
    address = type(fields[5]) == 'string' and fields[5],
  }
end

-- The sorted set in which a wait is listed for whatever will end it, and its member there. A sleep has none.
local function listing_of(job, name, wait)
  if wait.address then return end
  if wait.kind == 'signal' then return K.signal_waiters .. name, job.id end
  if wait.kind == 'call' then return K.callers .. wait.called, job.id .. ' ' .. name end
end

local function list_wait(job, name, wait)
  local key, member = listing_of(job, name, wait)
  if key then call('ZADD', key, 'NX', now_text, member) end
end

local function failed_with(error_name, job_id, message)
  return 'F' .. cmsgpack.pack({error_name, job_id, message})
end

local function record_wait(job, name, record)
  call('HSET', K.steps .. job.id, name, record)
  increase(job, 'extra_bytes', #name + #record + STEP_BYTES)
  return record
end

local function begin_wait(job, name, wait)
  local names = pending_waits(job)
  local record = 'W' .. cmsgpack.pack({wait.kind, wait.deadline, wait.called, wait.is_own, wait.address})
  names[#names + 1] = name
  save_pending_waits(job, names)
  call('HSET', K.steps .. job.id, name, record)
  list_wait(job, name, wait)
  return record
end

-- The time for which it waited is left out of its age.
local function wake(job)
  if job.phase ~= 'waiting' or job.status == 'canceled' then return end
  local since, waiting_since = unpack(call('HMGET', job.key, 'since', 'waiting_since'))
  since = math.min(uint(since) + math.max(now - uint(waiting_since), 0), now)
  make_ready(job, false, 'since', format('%d', since), 'head_since', now_text, 'woke_at', now_text)
  unschedule(job)
  call('HDEL', job.key, 'waiting_since')
end

-- Ends a wait, if it is pending, and returns true then. With no `record`, the wait is forgotten.
-- `is_told` says that the shard which lists the wait has ended it.
local function end_wait(job, name, record, is_told)
  local wait, others = read_wait(job, name), {}
  if not wait then return false end
  if record then record_wait(job, name, record) else call('HDEL', K.steps .. job.id, name) end
  wake(job)
  local key, member = listing_of(job, name, wait)
  if key then call('ZREM', key, member) end
  if wait.address and not is_told then
    local abandons = wait.is_own and job.phase == 'canceled'
    send(wait.address, 'wait dropped', job.id, name, wait.kind == 'call' and wait.called, abandons)
  end
  for _, each in ipairs(pending_waits(job)) do
    if each ~= name then others[#others + 1] = each end
  end
  save_pending_waits(job, others)
  return true
end

local function first_deadline(job)
  local first
  for _, name in ipairs(pending_waits(job)) do
    local wait = read_wait(job, name)
    if wait and wait.deadline > 0 then first = math.min(first or wait.deadline, wait.deadline) end
  end
  return first
end

local function reach_deadline(job, name, wait)
  end_wait(job, name, wait.kind == 'sleep' and DONE_WITH_NONE or failed_with('SignalTimeout', job.id, ''))
end

-- For a job whose timer has fired. After a step back of the clock, that is before its deadline seems to have come.
local function wake_at_deadline(job)
  local reached = math.max(first_deadline(job) or 0, now)
  for _, name in ipairs(pending_waits(job)) do
    local wait = read_wait(job, name)
    if wait and wait.deadline > 0 and wait.deadline <= reached then reach_deadline(job, name, wait) end
  end
  wake(job)
end

local function wait_until_deadline(job, ...)
  local deadline = first_deadline(job)
  if deadline then return schedule(job, 'waiting', deadline, ...) end
  move(job, 'waiting', ...)
  buffer('ZADD', K.scheduled .. job.queue, ENDLESS, job.id)
end

-- For a run that ended because these waits were pending. One of them may have ended since.
local function suspend(job, names)
  for _, name in ipairs(names) do
    if not read_wait(job, name) then return make_ready(job) end
  end
  wait_until_deadline(job, 'waiting_since', now_text)
end
