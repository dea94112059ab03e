-- Claiming jobs that have limits, whose task is paused, or whose result Redis has no room to keep.
-- `start(job, data, slots)` claims one if there is room for it, and calls `slots()` to pass its limiters.
-- include history/_kept_results

local MEMORY_CHECK = 500

local function slots_for(policy, tenant)
  return function() return pass_limiters(policy, tenant) end
end

-- Jobs that wait for memory have groups of their own, with the reason as a fourth line, so that the other
-- jobs of their task go on. Returns true if the job was parked.
local function park_for_memory(job, policy, reason)
  if not reason then return false end
  local group = table.concat({job.queue, job.task, policy.per_tenant and tenant_digest(job) or '', reason}, '\n')
  if call('EXISTS', K.parked .. group) == 0 then wait_at('memory', now + MEMORY_CHECK, group) end
  park(job, group)
  return true
end

-- Gives the first open group of a queue its turn.
local function take_parked(queue, group, policy_of, start)
  local task, tenant = string.match(group, '^[^\n]*\n?([^\n]*)\n?([^\n]*)')
  local policy, open = policy_of(task), K.open_groups .. queue
  local limiter, opens = close_limiter(policy, tenant, group)
  local id = not limiter and call('LINDEX', K.parked .. group, '0')
  if id then
    local job, data = load_to_run(id, queue)
    if job and job.phase == 'parked' and job.status == 'canceled' then return reconcile(job) end
    local reason = job and job.phase == 'parked' and why_no_room(job)
    if reason and reason == split(group)[4] then
      limiter, opens = 'memory', now + MEMORY_CHECK
    elseif job and job.phase == 'parked' and not park_for_memory(job, policy, reason) then
      if not start(job, data, slots_for(policy, tenant)) then return end
      undefer(job)
    end
    if not limiter then call('LPOP', K.parked .. group) end
  end
  call('LPOP', open)
  if drop_group_if_empty(group, queue) then return end
  if limiter then wait_at(limiter, opens, group) else call('RPUSH', open, group) end
end

-- Starts or parks a ready job. Returns true if it has left the ready list.
local function take_gated(queue, job, data, policy, start)
  local tenant = policy.per_tenant and tenant_digest(job) or ''
  local group = queue .. '\n' .. job.task .. '\n' .. tenant
  if call('EXISTS', K.parked .. group) == 0 then
    local limiter, opens = close_limiter(policy, tenant, group)
    if not limiter then return start(job, data, slots_for(policy, tenant)) end
    wait_at(limiter, opens, group)
  end
  park(job, group)
  return true
end
