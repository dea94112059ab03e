-- Ends a run, however it went.
-- include claims/_endings

local EXPIRIES_BEFORE_SUSPICION = 2
local CANCELED = {'', 'The job was canceled.', ''}

-- A job that is lost with its worker again and again may be what exhausts the machine. It then runs with
-- ever fewer others, and is charged only when it was alone. Returns false for a suspect that had not begun.
local function count_lease_expiry(job, token, company)
  local f = call('HMGET', job.key, 'lost_with', 'tried')
  if f[1] and f[2] ~= token then return false end
  if increase(job, 'lapses', 1) >= EXPIRIES_BEFORE_SUSPICION and not f[1] then set_metadata(job, 'lost_with', company) end
  if f[1] == '1' then increase(job, 'crashes', 1) end
  return true
end

-- What follows a run that did not finish. `how` holds what the worker decided.
local function acknowledge_unfinished(job, token, ending, how)
  if job.more and ending ~= 'unknown task' and ending ~= 'requeue' then call('HDEL', job.key, 'unknown_since') end
  -- A run that came to an end of its own has cleared its job of suspicion.
  if job.more and (ending == 'retry' or ending == 'snooze' or how.label == 'checkpoint') then
    call('HDEL', job.key, 'suspects', 'lost_with', 'tried')
  end
  if how.isolate then set_metadata(job, 'isolate', '1') end
  if (how.suspects or 0) > 0 then set_metadata(job, 'suspects', how.suspects) end
  if ending == 'dead' then
    if how.spent then increase(job, 'failures', 1) end
    call('HDEL', job.key, 'outages')
    dead_letter(job, how.failure, how.hold)
  elseif ending == 'retry' then
    increase(job, 'failures', 1)
    record_attempt(job, ending, how.failure)
    schedule(job, 'backoff', now + how.delay)
    count('retried', job)
  elseif ending == 'snooze' then
    increase(job, how.label == 'outage' and 'outages' or 'snoozes', 1)
    if how.label ~= 'outage' then call('HDEL', job.key, 'outages') end
    if how.failure then record_attempt(job, how.label or ending, how.failure) end
    if how.leave_lane then
      leave_lane(job)
      index(job, 'lane', job.lane)
    end
    schedule(job, how.leave_lane and 'delayed' or 'backoff', now + how.delay)
  elseif ending == 'unknown task' then
    set_metadata(job, 'unknown_since', get_metadata(job, 'unknown_since') or now_text,
      'error', how.failure[1], 'message', how.failure[2])
    schedule(job, 'backoff', now + how.delay)
  else
    if ending == 'crash' and how.suspects == 1 then increase(job, 'crashes', 1) end
    local has_begun = ending ~= 'lapse' or count_lease_expiry(job, token, how.company)
    if how.failure and has_begun then record_attempt(job, how.label or ending, how.failure) end
    make_ready(job, true)
  end
end

-- Returns true if the job ended canceled. Once `cancel()` has returned True it does, however its run went.
local function acknowledge(claim, id, ending, how, microseconds, result, bytes, keep, keep_key_for)
  release(claim, id)
  local has_begun = microseconds > 0 or how.failure and ending ~= 'unknown task' or ending == 'finish'
  if claim.limiters ~= '' then leave_limiters(claim.limiters, ending == 'requeue' and not has_begun) end
  local job = load(id)
  local f = job and job.more and call('HMGET', job.key, 'cancel', 'stopping') or {}
  if f[1] or not job then call('SREM', K.canceling, id) end
  if not job or job.phase ~= 'running' then return end
  if f[2] then call('HDEL', job.key, 'stopping') end
  if microseconds > 0 then count_runs(job, 1, microseconds) end
  if f[1] or job.status == 'canceled' and ending ~= 'finish' then
    if has_begun then record_attempt(job, 'canceled', CANCELED) end
    cancel(job, f[1] or 'canceled with an RQ tool')
    return true
  elseif ending == 'finish' then
    if how.result_error then set_metadata(job, 'result_error', how.result_error) end
    if how.rq_result then rq_finished(job, how.rq_result) end
    finish_fully(job, result, bytes, keep, keep_key_for)
  else
    acknowledge_unfinished(job, claim.token, ending, how)
  end
end

-- Shuts a consumer and puts back about 200 of its jobs. Returns true when none is left.
-- Its own three fields start with '#', which no id does. Unless `how.is_reported`, its jobs may have begun.
local function close_consumer(consumer, ending, how)
  flush()
  if not (how.failure or how.is_reported) then
    how.failure, how.label = {'', 'Its worker was killed during a shutdown.', ''}, 'requeued'
  end
  call('HSET', K.claims .. consumer, '#call', 'closed')
  how.company = math.max(call('HLEN', K.claims .. consumer) - 3, 1)
  local fields = call('HRANDFIELD', K.claims .. consumer, 200, 'WITHVALUES')
  local ids, claims = {}, {}
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) ~= '#' then
      ids[#ids + 1] = fields[i]
      claims[fields[i]] = fields[i + 1]
    end
  end
  table.sort(ids)
  for i = #ids, 1, -1 do acknowledge(parse_claim(consumer, claims[ids[i]]), ids[i], ending, how, 0) end
  if #fields == 400 then return false end
  call('DEL', K.claims .. consumer)
  call('ZREM', K.leases, consumer)
  return true
end
