-- The checks of a job's waits (workflows/_waits.lua). See repair/_consistency.lua.
-- Each `_problem` function returns a problem and its repair, or nothing.
-- include repair/_list_checks
-- include workflows/_signals

local function wait_problem(job, name, wait)
  if wait.address then return end
  local key, member = listing_of(job, name, wait)
  if wait.kind == 'call' and (ending_of(wait.called) or select(2, parent_state(wait.called)) == 'dead') then
    return 'still waited for job ' .. wait.called .. ', which had ended', function()
      end_call(job, name, wait.called, record_of_call(wait.called))
    end
  elseif key and not call('ZSCORE', key, member) then
    return 'was not listed as waiting for ' .. name, function() list_wait(job, name, wait) end
  elseif wait.kind == 'call' and try('HEXISTS', K.job .. wait.called, 'called') == 0 and load(wait.called) then
    return 'waited for job ' .. wait.called .. ', which would not have told it', function()
      set_metadata(load(wait.called), 'called', '1')
    end
  elseif wait.kind == 'signal' and standing_signal(name) and call('SISMEMBER', K.undelivered, name) == 0 then
    return 'still waited for signal ' .. name .. ', which had come', function() call('SADD', K.undelivered, name) end
  end
end

local function waits_problem(job)
  local any_pending
  for _, name in ipairs(pending_waits(job)) do
    local wait = read_wait(job, name)
    any_pending = any_pending or wait
    if wait then
      local problem, repair = wait_problem(job, name, wait)
      if problem then return problem, repair end
    end
  end
  if not any_pending then return 'waited for nothing', function() wake(job) end end
  if not (first_deadline(job) or call('ZSCORE', K.scheduled .. job.queue, job.id)) then
    return 'was in no list', function() wait_until_deadline(job) end
  end
end

-- RQ's `delete` knows nothing of a job's waits.
local function check_signal_waiters(name, found)
  for _, id in ipairs(call('ZRANDMEMBER', K.signal_waiters .. name, 5)) do
    if call('EXISTS', K.job .. id) == 0 and not split_reference(id) then
      found(id, '', '', 'job ' .. id .. ' was deleted, and still waited for signal ' .. name,
        function() call('ZREM', K.signal_waiters .. name, id) end)
    end
  end
end
