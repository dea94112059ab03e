-- Overdue jobs: those that have fallen due, but that maintenance has not yet moved to their queue. There are three
-- kinds: a job whose timer is due, a job that RQ's clients or the direct call scheduled, and a dependent whose
-- parent has ended.
-- Invariant: no later job joins a lane before them. So a script that would let one join first fires the due timers
-- itself, and asks `is_behind_overdue` whether anything is left.
-- include workflows/_waits
-- hot: enter_queue

-- lanes/_lanes.lua defines it. Firing a timer calls it, and it fires timers in turn.
local enter_queue

local is_firing = false

-- Fires up to `limit` of the timers that are due by `at`. Returns true if more may be due.
-- A timer in K.due is a serial number of 14 digits and then a job's id, or else '@<limiter>'. Those of limiters stay
-- unless `on_limiter` is given.
local function fire_timers_by(at, limit, on_limiter)
  flush()
  local due = call('ZRANGE', K.due, '-inf', format('%d', at), 'BYSCORE', 'LIMIT', '0', limit, 'WITHSCORES')
  local jobs = {}
  for i = 1, #due, 2 do
    if string.sub(due[i], 1, 1) ~= '@' then
      local job = load(string.sub(due[i], 15))
      -- A job that an RQ tool canceled is left for the sweep.
      if job and STATUS[job.phase] == 'scheduled' and job.status ~= 'canceled' then
        job.timer, job.fell_due, jobs[#jobs + 1] = due[i], uint(due[i + 1]), job
        buffer('ZREM', K.scheduled .. job.queue, job.id)
      else
        buffer('ZREM', K.due, due[i])
      end
    elseif on_limiter then
      call('ZREM', K.due, due[i])
      on_limiter(string.sub(due[i], 2))
    end
  end
  local fired = {}
  is_firing = true
  for _, job in ipairs(jobs) do
    if not fired[job.id] then
      if job.phase == 'backoff' then
        make_ready(job)
      elseif job.phase == 'waiting' then
        wake_at_deadline(job)
      else
        enter_queue(job)
      end
    end
    -- The timer goes last, so that it fires again if the script fails before the job is in its queue.
    buffer('ZREM', K.due, job.timer)
    fired[job.id] = call('HDEL', job.key, 'timer')
  end
  is_firing = false
  return #due == 2 * limit
end

-- Whether an entry of rq-scheduler's store is a single job, and not a schedule. This only looks for two keys in the
-- packed meta. If it mistakes a schedule for a job, importing puts that back.
local function runs_once(job)
  if call('HEXISTS', job.key, 'cron') == 1 or call('HSTRLEN', job.key, 'meta') > 65536 then return false end
  local meta = call('HGET', job.key, 'meta') or ''
  return not (string.find(meta, '\168interval', 1, true) or string.find(meta, '\171cron_string', 1, true))
end

-- The jobs for this queue that RQ's clients or the direct call scheduled, and that are due.
-- Each has `due` in seconds, and the sorted set that it is `scheduled_in`.
local function due_rq_jobs(queue, limit)
  local found, seconds = {}, format('%.3f', now / 1000)
  flush()
  for _, key in ipairs({K.scheduled .. queue, K.schedules}) do
    local in_store = key == K.schedules
    local due = call('ZRANGE', key, '-inf', seconds, 'BYSCORE', 'LIMIT', 0, in_store and 100 or limit, 'WITHSCORES')
    local ids = {}
    for i = 1, #due, 2 do ids[#ids + 1] = due[i] end
    local is_own_schedule = in_store and ids[1] and call('SMISMEMBER', K.cron, unpack(ids)) or {}
    for i, id in ipairs(ids) do
      local job = is_own_schedule[i] ~= 1 and load(id)
      if job and job.status == 'scheduled' and awaits_import(job)
        and (not in_store or job.queue == queue and runs_once(job)) then
        job.due, job.scheduled_in, found[#found + 1] = tonumber(due[2 * i]), key, job
      end
    end
  end
  return found
end

-- If dependents are waiting to be released, returns when the parent of the first of them ended.
local function releasing_since()
  return tonumber(string.match(call('LINDEX', K.releasing, 0) or '', '^#%d+@(%d+)'))
end

-- What this call has found so far, so that a bulk enqueue looks only once.
local overdue = {first_rq_job_at = {}}

-- Fires the timers that fell due before this job. Returns true if any job that fell due before it is still overdue.
local function is_behind_overdue(job)
  local at = job.fell_due or now
  -- Timers fire in order, so none is due before the one that is firing.
  if not is_firing then
    if not overdue.timers_are_left and (overdue.fired_until or 0) < at then
      overdue.fired_until, overdue.timers_are_left = at, fire_timers_by(at, 100)
    end
    if overdue.timers_are_left then return true end
  end
  -- Dependents are released in order too.
  if job.phase ~= 'after' then
    overdue.first_release_at = overdue.first_release_at or releasing_since() or math.huge
    if overdue.first_release_at <= at then return true end
  end
  if not overdue.first_rq_job_at[job.queue] then
    local first = math.huge
    for _, rq_job in ipairs(due_rq_jobs(job.queue, 20)) do first = math.min(first, rq_job.due * 1000) end
    overdue.first_rq_job_at[job.queue] = first
  end
  return overdue.first_rq_job_at[job.queue] <= at
end
