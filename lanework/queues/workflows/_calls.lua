-- Jobs that a run has called and waits for. Such a job has the field `called`, and K.callers lists those waits.
-- Invariants:
--   A call is admitted and recorded in one step, so it is made once however often the caller runs.
--   No job waits for itself, by way of calls, lanes, parents and batches.
--   A caller that has been told of a death may have made up for it, so that dead letter has the field `handled`.
--   K.abandoned has the called jobs whose caller was canceled, until they are canceled too.
-- include workflows/_waits
-- include batches/_dependents

local MOST_CALLERS = 1000

local function record_of_result(id, result, result_error)
  if result_error then
    return failed_with('InvalidValue', id, 'Job ' .. id .. ' finished, but its result is lost. ' .. result_error)
  end
  return result and result ~= '' and 'D' .. result or DONE_WITH_NONE
end

-- What a caller gets from a job that has ended, is a dead letter or is gone. Nil for any other.
local function record_of_call(id)
  local _, state = parent_state(id)
  local phase, erased, result, result_error, error_name, message, reason =
    unpack(try('HMGET', K.job .. id, 'phase', 'erased', 'result', 'result_error', 'error', 'message', 'reason'))
  if state == 'dead' then
    return failed_with('JobFailed', id, format('Job %s is a dead letter. ', id) .. (error_name or '') .. ': ' ..
      (message or ''))
  elseif state == 'canceled' then
    return failed_with('JobFailed', id, 'Job ' .. id .. ' has no result: it was ' .. (reason or 'canceled') .. '.')
  elseif state == 'unknown' or state == 'finished' and (not phase or erased == 'result') then
    return failed_with('ResultExpired', id, 'Redis no longer has job ' .. id .. ' or its result. It may have run.')
  elseif state == 'finished' then
    return record_of_result(id, result, result_error)
  end
end

-- A caller on another shard has only an `id`, which is its reference.
local function end_call(caller, name, called_id, record)
  if try('HGET', K.job .. called_id, 'phase') == 'dead' then
    call('HSETNX', K.job .. called_id, 'handled', split_reference(caller.id) or caller.id)
    call('HSET', K.job .. called_id, 'more', '1')
  end
  if not send_about(caller.id, 'wait ended', name, record, called_id) then end_wait(caller, name, record) end
end

-- For a job that has just ended or died. `record` is given if its hash does not say all.
local function tell_callers(job, record)
  record = record or record_of_call(job.id)
  for _, member in ipairs(call('ZRANGE', K.callers .. job.id, 0, MOST_CALLERS)) do
    local id, name = string.match(member, '^([^ ]*) ?(.*)')
    local caller = load(id)
    local wait = caller and read_wait(caller, name)
    if wait and wait.called == job.id then end_call(caller, name, job.id, record) end
    if split_reference(id) then end_call({id = id}, name, job.id, record) end
  end
  call('DEL', K.callers .. job.id)
end

-- `is_own` is false if the call found that another job had its idempotency key.
local function link_call(caller, name, id, is_own)
  if call('HEXISTS', K.steps .. caller.id, name) == 1 then return end -- The reply to an earlier try was lost.
  local wait, record = {kind = 'call', deadline = 0, called = id, is_own = is_own}, record_of_call(id)
  if caller.key then begin_wait(caller, name, wait) elseif not record then list_wait(caller, name, wait) end
  if record then end_call(caller, name, id, record) else call('HSET', K.job .. id, 'more', '1', 'called', '1') end
end

-- For a job that has ended. If it was canceled, so are the jobs that it made by a call and that nobody else waits for.
local function drop_waits(job)
  for _, name in ipairs(pending_waits(job)) do
    local wait = read_wait(job, name)
    local abandons = wait and wait.is_own and job.phase == 'canceled' and call('ZCARD', K.callers .. wait.called) <= 1
    if abandons and not wait.address then call('SADD', K.abandoned, wait.called) end
    end_wait(job, name)
  end
end

-- Gives `add_blocker` each job that must end before this one can.
local function find_blockers(job, caller, add_blocker)
  if job.lane then add_blocker(lane_head(job.lane)) end
  for _, name in ipairs(pending_waits(job)) do
    local wait = read_wait(job, name)
    if wait and wait.kind == 'call' then add_blocker(wait.called .. (wait.address and '@' .. wait.address or '')) end
  end
  for _, parent in ipairs(words(job.phase == 'after' and call('HGET', job.key, 'after'))) do
    local is_batch = string.sub(parent, 1, 1) == '/' and not split_reference(parent)
    local pending = is_batch and K.batch .. string.sub(parent, 2) .. '/pending'
    if pending and call('SISMEMBER', pending, caller.id) == 1 then add_blocker(caller.id) end
    for _, id in ipairs(pending and call('SRANDMEMBER', pending, 50) or {parent}) do add_blocker(id) end
  end
end

-- Whether any of these jobs is the caller, or cannot end before it. It looks at 1,000 jobs at most.
local function waits_for_caller(ids, caller)
  local found, seen = {}, {}
  local function add_blocker(id)
    if id and not seen[id] then found[#found + 1], seen[id] = id, true end
  end
  for _, id in pairs(ids) do add_blocker(id) end
  for i = 1, 1000 do
    if seen[caller.id] or not found[i] then break end
    local job = load(found[i])
    if job and job.phase and not has_ended(job) then find_blockers(job, caller, add_blocker) end
  end
  return seen[caller.id]
end
