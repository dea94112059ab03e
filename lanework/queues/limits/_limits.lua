-- Limits and paused tasks. A limiter is one allowance: a limit, one tenant's share of it, or a task's pause.
-- Jobs that must wait are parked in a group (limits/_waiters.lua). To open a limit is to let the next group in line
-- try again. That group starts one job, and then hands the limit on to the next, for as long as it has room.
-- Invariants:
--   A group with jobs either waits for the limiter that blocks it, or is among the open groups of its sub-queue,
--   where claims look first.
--   A limit with waiters has a slot in use or a timer, so something will open it.
--   A job passes all its limiters in one step or takes none, so limits cannot deadlock.
-- include jobs/_job
-- include limits/_usage
-- include limits/_breakers
-- include limits/_waiters
-- include shards/permits/_asking

-- Milliseconds for which the group that a limit has just let in has it to itself.
local HEAD_START = 100
-- Stands in for a limiter where a group was formed before its task's per_tenant changed.
local REGROUP = 'regroup'

-- A limit is {name, concurrency, starts, period, per_tenant}, with 0 for what it does not limit.
-- One with a breaker goes on with its failures and its cooldown.
local function limiter_of(limit, tenant)
  -- Joining strings is slow, so the limit remembers each name under its tenant's digest.
  local limiter = limit[tenant or ''] or 'limit:' .. limit[1] .. (limit[5] and '\t' .. tenant or '')
  limit[tenant or ''] = limiter
  return limiter
end

-- `opened_for` has the limits that opened in this call, each with its group, and `is_opened` has those groups. Others
-- must not get there first. The rest is what this call has found: when each limit resumes, the limiters that have
-- waiters, and the queues that have parked jobs.
local so_far = {opened_for = {}, is_opened = {}, resume_times = {}, has_waiters = {}, has_parked = {}, digests = {}}

local function has_waiters(limiter)
  if so_far.has_waiters[limiter] == nil then
    so_far.has_waiters[limiter] = call('EXISTS', K.waiters .. limiter, K.waiting .. limiter) > 0
  end
  return so_far.has_waiters[limiter]
end

local function any_is_parked(queue)
  if so_far.has_parked[queue] == nil then so_far.has_parked[queue] = call('EXISTS', K.groups .. queue) == 1 end
  return so_far.has_parked[queue]
end

local function has_parked_jobs(queue, group)
  return any_is_parked(queue) and call('EXISTS', K.parked .. group) == 1
end

-- Whether a limit has no room, and when it will have if that is known.
local function is_used_up(limit, limiter)
  local name, concurrency, starts = limit[1], limit[2], limit[3]
  so_far.resume_times[name] = so_far.resume_times[name] or uint(call('HGET', K.paused, 'limit:' .. name))
  if so_far.resume_times[name] > now then return true, so_far.resume_times[name] end
  if limit[6] then
    local is_blocked, ends = breaker_blocks(limiter, limit[7])
    if is_blocked then return true, ends end
  end
  if concurrency > 0 and slots_in_use(limiter) >= concurrency then return true end
  local at = starts > 0 and next_start(limit, limiter) or 0
  if at > now then return true, math.ceil(at) end
end

local function has_higher_priority(group, other)
  local queue, subqueue = queue_and_subqueue(group)
  local other_queue, other_subqueue = queue_and_subqueue(other)
  return queue == other_queue and level_of(subqueue) < level_of(other_subqueue)
end

-- The first limiter that blocks this group, and when it opens if that is known. A queue in which nothing is parked
-- need give no group.
local function blocking_limiter(queue, policy, tenant, group)
  if policy.paused then return 'task:' .. policy.task end
  if policy.limits[1] and (tenant == '') == (policy.per_tenant == true) then return REGROUP end
  if queue.permits_from then return needs_permit(queue, policy) and not queue.permit and PERMIT end
  for i = 1, #policy.limits do
    local limit = policy.limits[i]
    local limiter = limiter_of(limit, tenant)
    local opened_for = so_far.opened_for[limiter]
    if opened_for and not (group and (so_far.is_opened[group] or has_higher_priority(group, opened_for))) then
      return limiter, now + HEAD_START
    end
    local is_blocked, opens = is_used_up(limit, limiter)
    if is_blocked then return limiter, opens end
  end
end

-- Returns what the claim now holds, each after a newline: '<limiter>' for a slot, '<time> <limiter>' for a start,
-- and '!<failures> <cooldown> <limiter>' for a breaker that must hear how the run ends.
local function pass_limiters(policy, tenant)
  local held, limits = '', policy.limits
  for i = 1, #limits do
    local limit, limiter = limits[i], limiter_of(limits[i], tenant)
    if limit[6] then held = held .. pass_breaker(limiter, limit[6], limit[7]) end
    if limit[2] > 0 or limit[6] then
      set_slots(limiter, slots_in_use(limiter) + 1)
      held = held .. '\n' .. limiter
    end
    if limit[3] > 0 then
      take_start(limit, limiter)
      held = held .. '\n' .. now_text .. ' ' .. limiter
    end
  end
  return held
end

-- `metadata` is what `metadata_of` in claims/_start.lua gave, if the caller has that.
local function tenant_digest(job, metadata)
  local TENANT = 6
  local tenant = metadata and (metadata[TENANT] or '') or get_metadata(job, 'tenant') or ''
  so_far.digests[tenant] = so_far.digests[tenant] or digest_of_tenant(tenant)
  return so_far.digests[tenant]
end

local function open_group(group, at_front)
  local queue, subqueue = queue_and_subqueue(group)
  call(at_front and 'LPUSH' or 'RPUSH', open_groups_list(queue, subqueue), group)
  note_work(queue, subqueue)
end

-- Moves a few of a group's jobs to the groups in which they now belong, ahead of the newer jobs there.
-- The group stays first in its sub-queue until it is empty, so no job passes those that are left.
local function regroup(group)
  local queue, task, tenant, _, subqueue = unpack(split(group))
  for _, id in ipairs(call('RPOP', K.parked .. group, 4) or {}) do
    local job = load(id)
    if job and job.phase == 'parked' then
      local new = group_of(queue, task, tenant == '' and tenant_digest(job) or '', subqueue or PLAIN)
      call('HSET', job.key, 'group', new)
      if call('LPUSH', K.parked .. new, id) == 1 then
        call('SADD', K.groups .. queue, new)
        open_group(new)
      end
    end
  end
  open_group(group, true)
end

local function wait_at(limiter, opens, group, at_front)
  if limiter == REGROUP then return regroup(group) end
  if limiter == PERMIT then return end
  if is_limit(limiter) and has_waiters(limiter) then
    sort_waiters(limiter)
    sort_waiter(limiter, group, at_front)
  else
    call('RPUSH', K.waiters .. limiter, group)
  end
  so_far.has_waiters[limiter] = true
  if opens then set_timer('@' .. limiter, opens) end
end

-- Whether a queue has left the last group that a limit let in untouched, as a paused or unserved one does.
local function is_unresponsive(limiter, queue)
  local key = K.opened .. limiter .. '\n' .. queue
  local since = call('GET', key)
  if not since then call('SET', key, now_text, 'EX', 60) end
  return since and math.abs(now - uint(since)) >= HEAD_START
end

-- A limit lets in one group, or all of a queue that does not take them. Any other limiter lets in many.
local function open_limiter(limiter)
  local MOST_GROUPS = 100
  if so_far.opened_for[limiter] or not has_waiters(limiter) then return end
  for _ = 1, MOST_GROUPS do
    local group, has_more, has_other_queues
    if is_limit(limiter) then
      group, has_more, has_other_queues = pop_waiter(limiter)
    else
      group = call('LPOP', K.waiters .. limiter)
      has_more = group
    end
    so_far.has_waiters[limiter] = has_more and true
    if group then open_group(group) end
    local is_ignored = has_other_queues and is_unresponsive(limiter, queue_and_subqueue(group))
    if group and is_limit(limiter) and not is_ignored then
      so_far.opened_for[limiter], so_far.is_opened[group] = group, true
      -- No consumer may be free to take that group, so the others get their turn soon.
      if has_more then set_timer('@' .. limiter, now + HEAD_START) end
      return
    end
    if not has_more then return end
  end
  set_timer('@' .. limiter, now + 1)
end

-- For an open group that a claim has dealt with. `weight` is its queue's if it started a job, and it `wants_more` if it
-- could then go on. Returns true if it must first wait behind others.
local function hand_limits_on(policy, tenant, group, weight, wants_more)
  local is_waiting = false
  so_far.is_opened[group] = nil
  for i = 1, #policy.limits do
    local limit = policy.limits[i]
    local limiter = limiter_of(limit, tenant)
    if so_far.opened_for[limiter] == group then so_far.opened_for[limiter] = nil end
    if has_waiters(limiter) then
      if wants_more and not is_waiting then wait_at(limiter, nil, group) end
      is_waiting = wants_more
      if weight then end_waiters_turn(limiter, group, weight) end
      call('DEL', K.opened .. limiter .. '\n' .. queue_and_subqueue(group))
    end
    if has_waiters(limiter) and not so_far.opened_for[limiter] then
      call('ZREM', K.due, '@' .. limiter)
      local is_blocked, opens = is_used_up(limit, limiter)
      if opens then set_timer('@' .. limiter, opens) elseif not is_blocked then open_limiter(limiter) end
    end
  end
  return is_waiting
end

-- `held` is what `pass_limiters` returned. A start goes back to its rate only if the job never began.
local function leave_limiters(held, never_began, verdict)
  if KEYS[2] then return_permit(held, never_began and 'unused' or verdict or 'ran') end
  for at, limiter in string.gmatch(held, '\n(%d*) ?(limit:[^\n]+)') do
    if at == '' then
      set_slots(limiter, slots_in_use(limiter) - 1)
      -- A group that tried now would only lose its turn to probe.
      if not is_cooling_down(limiter) then open_limiter(limiter) end
    elseif never_began and return_start(limiter, at) then
      open_limiter(limiter)
    end
  end
end

-- Returns how many jobs the group now has.
local function park(job, group, at_front)
  defer(job, 'parked', 'group', group)
  so_far.has_parked[job.queue] = true
  local size = call(at_front and 'LPUSH' or 'RPUSH', K.parked .. group, job.id)
  if size == 1 then call('SADD', K.groups .. job.queue, group) end
  return size
end

-- For a job that goes back unfinished. Those that were parked while it held `held` are younger, so it goes
-- ahead of them. Returns false if there are none.
local function park_in_front(job, held)
  local group = group_of(job.queue, job.task, string.match(held, '\t(%x+)') or '', job.subqueue or PLAIN)
  if not has_parked_jobs(job.queue, group) then return false end
  park(job, group, true)
  return true
end

local function drop_group_if_empty(group, queue)
  if call('EXISTS', K.parked .. group) == 1 then return false end
  call('SREM', K.groups .. queue, group)
  return true
end

local function unpark(job)
  local group = call('HGET', job.key, 'group') or ''
  unlist(K.parked .. group, job.id)
  drop_group_if_empty(group, job.queue)
end
