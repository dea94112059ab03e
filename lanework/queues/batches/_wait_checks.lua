-- Whether a job may wait for other jobs.
-- Invariant: no job waits for itself, directly or by way of parents and batch callbacks. Nothing here writes.
-- include batches/_dependents

-- The set of jobs that wait for a job or for its batches, however indirectly. Returns nil if there are over 1,000.
local function waiters_on(id, batch_ids)
  local found, pending = {}, {id}
  local function include(waiter)
    if waiter and not found[waiter] then found[waiter], pending[#pending + 1] = true, waiter end
  end
  local i = 1
  while pending[i] do
    for _, waiter in ipairs(call('ZRANGE', K.dependents .. pending[i], 0, 1000)) do include(waiter) end
    local its_batches = i == 1 and batch_ids or words(call('HGET', K.job .. pending[i], 'batches'))
    for _, batch_id in ipairs(its_batches) do include(call('HGET', K.batch .. batch_id, 'callback')) end
    if #pending > 1001 then return nil end
    i = i + 1
  end
  return found
end

local known_batch_waiters = {}

local function waiters_on_batches(ids)
  local name = table.concat(ids, ' ')
  if known_batch_waiters[name] == nil then known_batch_waiters[name] = waiters_on('', ids) or false end
  return known_batch_waiters[name]
end

-- Returns 'cycle' if the job is one of `waiters`, or 'too many waiters' if those were too many to list.
local function cycle_refusal(waiters, id)
  if not waiters then return 'too many waiters' end
  return waiters[id] and 'cycle'
end

-- Returns a refusal and the parent that it concerns: 'unknown parent', 'canceled parent', or a `cycle_refusal`.
-- If the job may wait for these parents, it returns nil, nil and whether any of them has yet to finish.
-- With `may_be_canceled`, such a parent is noted as `job.canceled_parent` instead.
local function check_parents(job, ids, may_be_canceled)
  local waiters, any_unfinished
  for _, given in ipairs(ids) do
    if given == job.id then return 'cycle', given end
    -- The producer has checked a parent that is on another shard.
    local id, _, flags = split_reference(given)
    local state = flags == '' and 'queued' or 'finished'
    if not id then id, state = parent_state(given) end
    if state == 'unknown' or state == 'canceled' and not may_be_canceled then return state .. ' parent', given end
    if state == 'canceled' then job.canceled_parent = id end
    if state == 'after' then
      if job.is_stored then
        waiters = waiters or waiters_on(job.id)
      else
        waiters = waiters_on_batches(job.batch_ids or {}) -- Nothing else knows a new job's id.
      end
      local refusal = cycle_refusal(waiters, id)
      if refusal then return refusal, given end
    end
    any_unfinished = any_unfinished or state ~= 'finished'
  end
  return nil, nil, any_unfinished
end

-- The first of these parents that has finished, and whose result Redis does not have.
local function first_without_output(ids)
  for _, given in ipairs(ids) do
    local id, state = parent_state(given)
    local f = state == 'finished' and try('HMGET', K.job .. id, 'phase', 'erased', 'result_error')
    if f and (not f[1] or f[2] == 'result' or f[3]) then return given end
  end
end
