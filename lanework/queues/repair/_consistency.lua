-- The one definition of consistent data, which the sweep and `lanework check` share. It is a set of checks,
-- of jobs, lanes, lists and claims, in the libraries beside this one.
-- For each problem, a check calls `found(id, queue, phase, problem, repair)`. The sweep calls `repair`, and
-- `lanework check` reports `problem`.
-- Invariants: no check writes, only its `repair` does. No check finds a problem in what scripts that
-- succeed leave behind, so load causes no false alarm.
-- include repair/_job_checks

local function id_after(start, key)
  return string.sub(key, 1, #start) == start and string.sub(key, #start + 1)
end

-- Checks one page of the 'jobs', 'lanes', 'claims', 'queues', 'causes' or 'batches'. A cursor starts and ends
-- as '0'. Returns the next cursor, and how many jobs the page had if the part is 'jobs'.
local function check_page(part, cursor, size, found)
  local function check_each(check, members, step)
    for i = 1, #members, step or 1 do check(members[i], found) end
  end
  if part == 'jobs' then
    local page = call('SCAN', cursor, 'MATCH', string.gsub(P, '%p', '\\%0') .. '*', 'COUNT', size)
    local jobs = 0
    for _, key in ipairs(page[2]) do
      local id = id_after(K.job, key)
      local owner = not id and (id_after(K.steps, key) or id_after(K.attempts, key))
      if id then
        jobs = jobs + (id_after(K.current_job, key) and 0 or 1)
        check_job(id, found)
      elseif owner then
        check_remains(owner, found)
      elseif id_after(K.signal_waiters, key) then
        check_signal_waiters(id_after(K.signal_waiters, key), found)
      end
    end
    return page[1], jobs
  elseif part == 'lanes' then
    local page = call('HSCAN', K.lanes, cursor, 'COUNT', size)
    check_each(check_lane, page[2], 2)
    return page[1]
  end
  -- A member of any other part has a few hundred jobs to check.
  local FEW = 4
  if part == 'queues' or part == 'causes' then
    local page = call('SSCAN', part == 'queues' and K.queues or K.causes, cursor, 'COUNT', FEW)
    check_each(part == 'queues' and check_queue_lists or check_cause, page[2])
    return page[1]
  end
  local rank = uint(cursor)
  local members = call('ZRANGE', part == 'claims' and K.leases or K.batches, rank, rank + FEW - 1)
  check_each(part == 'claims' and check_consumer or check_batch, members)
  if #members == FEW then return format('%d', rank + FEW) end
  if part == 'claims' then check_slots(found) end
  return '0'
end
