-- Ends a run, however it went.
-- include endings

local CRASHES_BEFORE_ISOLATION = 2

-- What follows a run that did not finish. `how` holds what the worker decided.
local function settle_unfinished(job, ending, how)
  if job.more and ending ~= 'unknown' and ending ~= 'handback' then call('HDEL', job.key, 'unknown_since') end
  if how.isolate then note(job, 'isolate', '1') end
  if ending == 'dead' then
    if how.spent then increase(job, 'failures', 1) end
    bury(job, how.failure, how.hold)
  elseif ending == 'retry' then
    increase(job, 'failures', 1)
    record_attempt(job, ending, how.failure)
    schedule(job, 'backoff', now + how.delay)
    count('retried', job)
  elseif ending == 'snooze' then
    if how.leave_lane then
      leave_lane(job)
      index(job, 'lane', job.lane)
    end
    schedule(job, how.leave_lane and 'delayed' or 'backoff', now + how.delay)
  elseif ending == 'unknown' then
    note(job, 'unknown_since', noted(job, 'unknown_since') or now_text,
      'error', how.failure[1], 'message', how.failure[2])
    schedule(job, 'backoff', now + how.delay)
  else
    if ending == 'crash' and increase(job, 'crashes', 1) >= CRASHES_BEFORE_ISOLATION then
      note(job, 'isolate', '1')
    end
    if ending == 'lapse' then increase(job, 'lapses', 1) end
    if how.failure then record_attempt(job, ending, how.failure) end
    make_ready(job, true)
  end
end

local function settle(claim, id, ending, how, microseconds, result, bytes, keep, keep_key_for)
  release(claim, id)
  leave_gates(claim.gates, ending == 'handback' and microseconds == 0 and not (how.isolate or how.unreported))
  local job = load(id)
  local cancel_reason = job and noted(job, 'cancel')
  if cancel_reason or not job then call('SREM', K.canceling, id) end
  if not job or job.phase ~= 'running' then return end
  if microseconds > 0 then count_runs(job, 1, microseconds) end
  if ending == 'finish' then
    if how.result_error then note(job, 'result_error', how.result_error) end
    if how.rq_result then stock_finished(job, how.rq_result) end
    finish_fully(job, result, bytes, keep, keep_key_for)
  elseif cancel_reason or job.status == 'canceled' then
    cancel(job, cancel_reason or 'canceled with an RQ tool')
  else
    settle_unfinished(job, ending, how)
  end
end

-- Shuts a holder and puts back about 200 of its jobs. Returns true when none is left.
-- Its own fields start with '#', which no id does.
local function close_holder(holder, ending, how)
  flush()
  how.unreported = true
  call('HSET', K.claims .. holder, '#call', 'closed')
  local fields = call('HRANDFIELD', K.claims .. holder, 200, 'WITHVALUES')
  local ids, claims = {}, {}
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) ~= '#' then
      ids[#ids + 1] = fields[i]
      claims[fields[i]] = fields[i + 1]
    end
  end
  table.sort(ids)
  for i = #ids, 1, -1 do settle(parse_claim(holder, claims[ids[i]]), ids[i], ending, how, 0) end
  if #fields == 400 then return false end
  call('DEL', K.claims .. holder)
  call('ZREM', K.leases, holder)
  return true
end
