-- Jobs that have fallen due and are not in a queue yet. A later job must not join a lane before them.
-- lanes/_lanes.lua includes this.

local firing = false

-- Fires up to `limit` of the timers that are due by `at`. Returns true if more may be.
-- A timer of K.due is a serial number and a job's id, or '@<limiter>'. Those stay unless `on_gate` is given.
local function fire_timers_by(at, limit, on_gate)
  flush()
  local due = call('ZRANGE', K.due, '-inf', format('%d', at), 'BYSCORE', 'LIMIT', '0', limit, 'WITHSCORES')
  local jobs = {}
  for i = 1, #due, 2 do
    if string.sub(due[i], 1, 1) ~= '@' then
      local job = load(string.sub(due[i], 15))
      -- A job that an RQ tool canceled is left for the sweep.
      if job and STATUS[job.phase] == 'scheduled' and job.status ~= 'canceled' then
        job.timer, job.fell_due, jobs[#jobs + 1] = due[i], whole(due[i + 1]), job
        batch('ZREM', K.scheduled .. job.queue, job.id)
      else
        batch('ZREM', K.due, due[i])
      end
    elseif on_gate then
      call('ZREM', K.due, due[i])
      on_gate(string.sub(due[i], 2), 16)
    end
  end
  local fired = {}
  firing = true
  for _, job in ipairs(jobs) do
    if not fired[job.id] then
      if job.phase == 'backoff' then make_ready(job) else enter_queue(job) end
    end
    -- The timer goes last, so that it fires again if the script fails before the job is in its queue.
    batch('ZREM', K.due, job.timer)
    fired[job.id] = call('HDEL', job.key, 'timer')
  end
  firing = false
  return #due == 2 * limit
end

-- Whether an entry of rq-scheduler's store runs once. Adoption puts back a schedule that this mistakes.
local function runs_once(job)
  if call('HEXISTS', job.key, 'cron') == 1 or call('HSTRLEN', job.key, 'meta') > 65536 then return false end
  local meta = call('HGET', job.key, 'meta') or ''
  return not (string.find(meta, '\168interval', 1, true) or string.find(meta, '\171cron_string', 1, true))
end

-- The jobs for this queue that RQ's clients or the direct call scheduled, and that are due by `at`.
-- Each has `due` in seconds, and the sorted set that it is `scheduled_in`.
local function due_rq_jobs(queue, at, limit)
  local found, by = {}, format('%.3f', at / 1000)
  flush()
  for _, key in ipairs({K.scheduled .. queue, K.schedules}) do
    local in_store = key == K.schedules
    local due = call('ZRANGE', key, '-inf', by, 'BYSCORE', 'LIMIT', 0, in_store and 100 or limit, 'WITHSCORES')
    local ids = {}
    for i = 1, #due, 2 do ids[#ids + 1] = due[i] end
    local own = in_store and ids[1] and call('SMISMEMBER', K.cron, unpack(ids)) or {}
    for i, id in ipairs(ids) do
      local job = own[i] ~= 1 and load(id)
      if job and job.status == 'scheduled' and awaits_import(job)
        and (not in_store or job.queue == queue and runs_once(job)) then
        job.due, job.scheduled_in, found[#found + 1] = tonumber(due[2 * i]), key, job
      end
    end
  end
  return found
end

-- When the parent ended whose dependents are next to be released, if any are.
local function releasing_since()
  return tonumber(string.match(call('LINDEX', K.releasing, 0) or '', '^#%d+@(%d+)'))
end

local fired_by, timers_left, first_release, first_rq_job = 0, false, nil, {}

-- Fires the timers that are due before this job. Returns true if anything that was due before it is left.
local function is_behind_overdue(job)
  local at = job.fell_due or now
  if not (firing or timers_left) and fired_by < at then fired_by, timers_left = at, fire_timers_by(at, 100) end
  if timers_left and not firing then return true end
  if job.phase ~= 'after' then
    first_release = first_release or releasing_since() or math.huge
    if first_release <= at then return true end
  end
  if not first_rq_job[job.queue] then
    local first = math.huge
    for _, rq_job in ipairs(due_rq_jobs(job.queue, now, 20)) do first = math.min(first, rq_job.due * 1000) end
    first_rq_job[job.queue] = first
  end
  return first_rq_job[job.queue] <= at
end
