-- Records how runs ended. Every run ends in `acknowledge`, whether its consumer reports it or loses its lease.
-- From there, claims/_endings.lua ends the job and releases the next one of its lane, or claims/_unfinished.lua
-- arranges another run.
-- Invariants:
--   An outcome counts only while the consumer holds the job's claim under the same token.
--   The claim and its limit slots are released however the run ended, and even if the job is gone.
--   Once `cancel()` has returned True, the job ends canceled, whatever the outcome says.
-- include claims/_claims
-- include claims/_endings
-- include claims/_unfinished
-- hot: acknowledge load_finished

local CANCELED = {'', 'The job was canceled.', ''}

local function has_begun(outcome)
  local ending = outcome.ending
  return outcome.microseconds > 0 or ending == 'finish' or outcome.details.failure and ending ~= 'unknown task'
end

-- Removes the marks that ask a run to stop. Returns the reason if the job was canceled.
local function clear_stop_marks(id, job)
  local f = job and call('HMGET', job.key, 'cancel', 'stopping') or {}
  if f[1] or not job then call('SREM', K.canceling, id) end
  if f[2] and job.phase == 'running' then call('HDEL', job.key, 'stopping') end
  return f[1]
end

local function release_limits(claim, outcome)
  local ending = outcome.ending
  local verdict = (ending == 'retry' or outcome.details.is_transient) and 'failed' or ending == 'finish' and 'finished'
  if claim.has_breaker and verdict then tell_breakers(claim.limiters, verdict == 'failed') end
  leave_limiters(claim.limiters, ending == 'requeue' and not has_begun(outcome), verdict)
end

-- `job` is nil if it was deleted. Returns true if it ended canceled.
local function acknowledge(claim, id, job, outcome, result)
  release_claim(claim, id)
  if claim.limiters ~= '' then release_limits(claim, outcome) end
  local cancel_reason = (not job or job.has_metadata and has_rare_metadata(job)) and clear_stop_marks(id, job)
  if not job or job.phase ~= 'running' then return false end
  if outcome.details.has_expired then cancel_reason = cancel_reason or EXPIRED end

  local has_finished_run, microseconds = outcome.ending == 'finish', outcome.microseconds
  if has_finished_run or microseconds > 0 then
    local counts = counts_of(job)
    counts.runs, counts.microseconds = (counts.runs or 0) + 1, (counts.microseconds or 0) + microseconds
  end
  if cancel_reason or not has_finished_run and job.status == 'canceled' then
    if has_begun(outcome) then record_attempt(job, 'canceled', CANCELED) end
    cancel(job, cancel_reason or 'canceled with an RQ tool')
    return true
  elseif has_finished_run then
    finish(job, outcome, result)
  else
    acknowledge_unfinished(job, claim, outcome.ending, outcome.details)
    if has_rare_metadata(job) then give_way_to_newer_call(job) end
  end
  return false
end

-- A cheaper `load`, for a job whose consumer has said what its task and lane are. It fills in the table `job`.
local function load_finished(job, id, queue, lane)
  local key = K.job .. id
  -- A job is likely to be like the last, so what `finish` will need of its metadata is read now.
  local f = job.has_metadata and try('HMGET', key, 'phase', 'more', 'idempotency_key', 'extra_bytes')
    or try('HMGET', key, 'phase', 'more')
  if f[1] ~= 'running' or f[2] and f[2] ~= COMMON then return load(id) end
  job.id, job.key, job.queue, job.lane, job.phase, job.has_metadata = id, key, queue, lane, 'running', f[2]
  job.idempotency_key, job.extra_bytes = f[3], f[4]
  return job
end
