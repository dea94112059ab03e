-- What becomes of a job whose run did not finish. The worker has chosen the ending and any delay, in
-- workers/retry_policy.py. `details` is an OutcomeDetails of claims/values.py.
-- Invariant: a job that will run again stays the head of its lane, unless it snoozed and asked to leave.
-- include claims/_endings
-- include history/_log_lines

local EXPIRIES_BEFORE_SUSPICION = 2

-- A job that is lost with its worker again and again may be what exhausts the machine. It then runs with
-- ever fewer others, and is charged only when it was alone. Returns false for a suspect that had not begun.
local function count_lease_expiry(job, token, lost_with)
  local lost_before, tried = unpack(call('HMGET', job.key, 'lost_with', 'tried'))
  if lost_before and tried ~= token then return false end
  local expiries = increase(job, 'lapses', 1)
  if expiries >= EXPIRIES_BEFORE_SUSPICION and not lost_before then set_metadata(job, 'lost_with', lost_with) end
  if lost_before == '1' then increase(job, 'crashes', 1) end
  return true
end

local function snooze(job, details)
  local is_outage = details.label == 'outage'
  increase(job, is_outage and 'outages' or 'snoozes', 1)
  if not is_outage then call('HDEL', job.key, 'outages') end
  if details.failure then record_attempt(job, details.label or 'snooze', details.failure) end
  if details.leave_lane then
    leave_lane(job)
    index(job, 'lane', job.lane)
  end
  schedule(job, details.leave_lane and 'delayed' or 'backoff', now + details.delay)
end

-- For the endings 'requeue' and 'crash', and for 'lapse', which is the stored name of a lease expiry.
local function requeue(job, claim, ending, details)
  if ending == 'crash' and details.suspects == 1 then increase(job, 'crashes', 1) end
  local was_running = ending ~= 'lapse' or count_lease_expiry(job, claim.token, details.lost_with)
  if details.failure and was_running then record_attempt(job, details.label or ending, details.failure) end
  -- A job that has checkpointed lets those that wait for its limits go first.
  if details.label == 'checkpoint' or not park_in_front(job, claim.limiters) then make_ready(job, true) end
end

local function acknowledge_unfinished(job, claim, ending, details)
  if has_rare_metadata(job) and ending ~= 'unknown task' and ending ~= 'requeue' then
    call('HDEL', job.key, 'unknown_since')
  end
  -- A run that came to an end of its own has cleared its job of suspicion, and was not cut off.
  local ended_itself = ending == 'retry' or ending == 'snooze' or ending == 'wait' or details.label == 'checkpoint'
  if has_rare_metadata(job) and ended_itself then
    call('HDEL', job.key, 'suspects', 'lost_with', 'tried', 'begun')
  end
  if details.log then keep_log_lines(job, details.log) end
  if details.isolate then set_metadata(job, 'isolate', '1') end
  if (details.suspects or 0) > 0 then set_metadata(job, 'suspects', details.suspects) end

  if ending == 'dead' then
    if details.spent then increase(job, 'failures', 1) end
    call('HDEL', job.key, 'outages')
    dead_letter(job, details.failure, details.hold)
  elseif ending == 'retry' then
    record_attempt(job, ending, details.failure, 'failures', format('%d', uint(get_metadata(job, 'failures')) + 1))
    schedule(job, 'backoff', now + details.delay)
    count('retried', job)
  elseif ending == 'snooze' then
    snooze(job, details)
  elseif ending == 'wait' then
    call('HDEL', job.key, 'outages')
    record_attempt(job, ending, details.failure)
    suspend(job, details.waits)
  elseif ending == 'split' or ending == 'follow' then -- for a job of a chunk: see chunks/_chunk_outcomes.lua
    if details.failure then record_attempt(job, details.label or ending, details.failure) end
    if ending == 'follow' then defer(job, 'lane') else schedule(job, 'backoff', now + details.delay) end
  elseif ending == 'unknown task' then
    set_metadata(job, 'unknown_since', get_metadata(job, 'unknown_since') or now_text,
      'error', details.failure[1], 'message', details.failure[2])
    schedule(job, 'backoff', now + details.delay)
  else
    requeue(job, claim, ending, details)
  end
end
