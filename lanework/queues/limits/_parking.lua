-- Starts a job, or parks it if a limit is used up, its task is paused, Redis has no room to keep its result, or it
-- is to run in a chunk.
-- limits/_limits.lua says how parked jobs are stored.
-- Invariant: no job starts while an older job of its group is parked.
-- include claims/_endings
-- include chunks/_chunks
-- hot: start_or_park

local MEMORY_CHECK = 500

-- Jobs that wait for memory have groups of their own, with the reason as a fourth line, so that the other
-- jobs of their task go on. Returns true if the job was parked.
local function park_for_memory(queue, job, policy, reason)
  if not reason then return false end
  local group = group_of(job.queue, job.task, policy.per_tenant and tenant_digest(job) or '', queue.subqueue, reason)
  if call('EXISTS', K.parked .. group) == 0 then wait_at('memory', now + MEMORY_CHECK, group) end
  park(job, group)
  return true
end

-- Gives the first open group of `queue.subqueue` its turn, in which it may start one job or one chunk.
local function take_parked(request, queue, group)
  local task, tenant = string.match(group, '^[^\n]*\n?([^\n]*)\n?([^\n]*)')
  local policy, open = policy_of(request, task), open_groups_list(queue.name, queue.subqueue)
  local limiter, opens = blocking_limiter(queue, policy, tenant, group)
  local list = K.parked .. group
  local id, started = not limiter and call('LINDEX', list, '0'), 0
  if id then
    local job, payload = load_to_run(id, queue.name)
    local is_parked = job and job.phase == 'parked'
    if is_parked and job.status == 'canceled' then return reconcile(job) end
    local reason = is_parked and why_no_room(job)
    if reason and reason == split(group)[4] then
      limiter, opens = 'memory', now + MEMORY_CHECK
    elseif is_parked and not park_for_memory(queue, job, policy, reason) then
      if policy.chunk then
        started, opens = start_chunk(request, queue, group, policy, tenant)
        limiter = opens and chunk_limiter(group)
      elseif start_job(request, queue, job, payload, policy, tenant) then
        started = 1
      end
      if started == 0 and not limiter then return end
    end
    if started > 1 then call('LTRIM', list, format('%d', started), '-1') elseif not limiter then call('LPOP', list) end
  end
  call('LPOP', open)
  local has_jobs = not drop_group_if_empty(group, queue.name)
  if has_jobs and limiter then wait_at(limiter, opens, group, true) end
  if has_jobs and limiter == PERMIT then ask_for_permits(queue, policy, group) end
  local wants_more = has_jobs and not limiter
  if not hand_limits_on(policy, tenant, group, started > 0 and queue.weight, wants_more) and wants_more then
    call('RPUSH', open, group)
  end
end

-- The group is looked at when it gets its first job, and again once it could fill a chunk.
local function park_for_chunk(job, group, size)
  local jobs = park(job, group)
  if jobs == 1 then
    call('DEL', K.waiters .. chunk_limiter(group))
    open_group(group)
  elseif jobs >= size then
    open_limiter(chunk_limiter(group))
  end
  return true
end

-- For a job of the ready list. Returns false if it must stay there, because the consumer cannot take it.
local function start_or_park(request, queue, job, payload)
  local policy = request.policies[job.task] or policy_of(request, job.task)
  local reason = job.has_metadata and has_rare_metadata(job) and why_no_room(job)
  if reason and park_for_memory(queue, job, policy, reason) then return true end
  if not (policy.has_limiters or queue.needs_permits) then return start_job(request, queue, job, payload, policy) end

  local may_park = policy.chunk or any_is_parked(queue.name)
  local metadata = policy.per_tenant and job.has_metadata and not may_park and metadata_of(job)
  local tenant = policy.per_tenant and tenant_digest(job, metadata) or ''
  local group = may_park and group_of(queue.name, job.task, tenant, queue.subqueue)
  if policy.chunk then return park_for_chunk(job, group, policy.chunk[1]) end
  if not (group and has_parked_jobs(queue.name, group)) then
    local limiter, opens = blocking_limiter(queue, policy, tenant, group)
    if not limiter then return start_job(request, queue, job, payload, policy, tenant, nil, metadata) end
    group = group or group_of(queue.name, job.task, tenant, queue.subqueue)
    wait_at(limiter, opens, group)
  end
  park(job, group)
  if needs_permit(queue, policy) and not policy.paused then ask_for_permits(queue, policy, group) end
  return true
end
