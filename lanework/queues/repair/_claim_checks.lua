-- The checks of claims, limit slots and parked groups. See repair/_consistency.lua.
-- Invariant: a job is never taken from a process that may still be running it.
-- include claims/_claims
-- include claims/_endings

local consumers
local function consumer_of(id)
  consumers = consumers or call('ZRANGE', K.leases, 0, -1)
  for _, consumer in ipairs(consumers) do
    if call('HEXISTS', K.claims .. consumer, id) == 1 then return consumer end
  end
end

local function is_claimed(id)
  flush()
  return consumer_of(id) ~= nil
end

local function claim_on(id, consumer)
  local text = consumer and call('HGET', K.claims .. consumer, id)
  return text and parse_claim(consumer, text)
end

-- An entry of K.wip is '<id>:<consumer>-<call>'. All have one score, so they sort by id.
local function runs_of(job)
  return call('ZRANGE', K.wip .. job.queue, '[' .. job.id .. ':', '(' .. job.id .. ';', 'BYLEX')
end

local function consumer_in(run)
  return string.match(run, ':([^:-]*)[^:]*$') or ''
end

local function end_unclaimed_run(job)
  local reason = get_metadata(job, 'cancel')
  for _, run in ipairs(runs_of(job)) do buffer('ZREM', K.wip .. job.queue, run) end
  if reason then
    call('SREM', K.canceling, job.id)
    return cancel(job, reason)
  end
  increase(job, 'lapses', 1)
  record_attempt(job, 'lapse', {'ClaimLost', 'No worker held the job, so how this run ended is not known.', ''})
  call('HDEL', job.key, 'chunk')
  if job.lane and lane_record(job.lane) and not heads_lane(job) then defer(job, 'lane') else make_ready(job, true) end
end

-- Returns a problem of a running job and its repair, or nothing.
local function run_problem(job)
  for _, run in ipairs(runs_of(job)) do
    local consumer = consumer_in(run)
    local claim, lease = claim_on(job.id, consumer), call('ZSCORE', K.leases, consumer)
    if claim and not lease then
      -- A process that lives renews this lease, and one that does not loses the job in the usual way.
      return 'was held under no lease', function() call('ZADD', K.leases, format('%d', now + 60000), consumer) end
    end
    if claim and job.id .. claim.run == run then return end
    -- A process whose claims are all gone may run the job until it hears so, or its lease ends.
    if uint(lease) > now and call('HEXISTS', K.claims .. consumer, '#call') == 0 then return end
  end
  local claim = claim_on(job.id, consumer_of(job.id))
  if not claim then return 'was running with no claim', function() end_unclaimed_run(job) end end
  if call('ZSCORE', claim.wip, job.id .. claim.run) then return end
  return 'was in no list', function() call('ZADD', claim.wip, 'inf', job.id .. claim.run) end
end

-- The limiters at which a group may wait. Only workers' policies tell, so this is nil while its queue has none.
local function limiters_of(queue, task, tenant, group)
  local workers = call('SRANDMEMBER', K.queue_heartbeats .. queue, 5)
  local limiters = {'task:' .. task, 'memory', 'chunk:' .. group}
  for _, key in ipairs(workers) do
    local policy = unpacked(call('HGET', K.policy .. string.sub(key, #(K.worker) + 1), task)) or {}
    for _, limit in ipairs(type(policy.limits) == 'table' and policy.limits or {}) do
      local is_valid = type(limit) == 'table' and type(limit[1]) == 'string'
      if is_valid then limiters[#limiters + 1] = limiter_of(limit, tenant) end
    end
  end
  return workers[1] and limiters
end

local function may_hold(key, group)
  return call('LPOS', key, group, 'MAXLEN', 1000) or call('LLEN', key) > 1000
end

local function is_in_line(limiter, group)
  local queue, subqueue = queue_and_subqueue(group)
  local turns = K.waiting .. limiter .. '\n' .. queue
  return may_hold(K.waiters .. limiter, group) or may_hold(turns .. '\n' .. subqueue, group)
    and call('ZSCORE', turns, subqueue) and call('ZSCORE', K.waiting .. limiter, queue)
end

local checked_groups = {}

-- Returns a problem of a parked job's group and its repair, or nothing.
local function group_problem(queue, group)
  if checked_groups[group] then return end
  checked_groups[group] = true
  local _, task, tenant, _, subqueue = unpack(split(group))
  subqueue = subqueue or PLAIN
  local open = open_groups_list(queue, subqueue)
  local function reopen()
    call('SADD', K.groups .. queue, group)
    if not may_hold(open, group) then call('RPUSH', open, group) end
    note_work(queue, subqueue)
  end
  if call('SISMEMBER', K.groups .. queue, group) == 0 then
    return 'was parked in a group that was in no list', reopen
  end
  local limiters = limiters_of(queue, task or '', tenant or '', group)
  local has_turn = subqueue == PLAIN or call('ZSCORE', K.turns .. queue, subqueue)
  if not limiters or has_turn and may_hold(open, group) or call('EXISTS', K.permits .. group) == 1 then return end
  -- While the terms of limits change, groups still wait at the old limiters.
  if call('HEXISTS', K.limits, 'reopening') == 1 then return end
  for _, limiter in ipairs(limiters) do
    local will_open = call('HEXISTS', K.slots, limiter) == 1 or call('ZSCORE', K.due, '@' .. limiter)
      or limiter == limiters[1] and call('HEXISTS', K.paused, limiter) == 1
    if will_open and is_in_line(limiter, group) then return end
  end
  return 'was parked in a group that nothing would open', function()
    for _, limiter in ipairs(limiters) do
      call('LREM', K.waiters .. limiter, 1, group)
      call('LREM', K.waiting .. limiter .. '\n' .. queue .. '\n' .. subqueue, 1, group)
    end
    reopen()
  end
end

local function check_consumer(consumer, found)
  local fields = call('HRANDFIELD', K.claims .. consumer, 250, 'WITHVALUES')
  for i = 1, #fields, 2 do
    -- A job that was deleted while it ran keeps its claim.
    local job = string.sub(fields[i], 1, 1) ~= '#' and load(fields[i])
    if job and job.phase and job.phase ~= 'running' then
      local claim = parse_claim(consumer, fields[i + 1])
      found(job.id, job.queue, job.phase, 'job ' .. job.id .. ' was claimed but not running', function()
        release_claim(claim, job.id)
        leave_limiters(claim.limiters, false)
      end)
    end
  end
end

-- The slots in use are those that claims name. They can be counted only while one call can read all claims.
local function check_slots(found)
  local MOST_CLAIMS, used, claims, texts = 20000, {}, 0, {}
  flush()
  for _, consumer in ipairs(call('ZRANGE', K.leases, 0, -1)) do
    claims = claims + call('HLEN', K.claims .. consumer)
    if claims > MOST_CLAIMS then return end
    for _, text in ipairs(call('HVALS', K.claims .. consumer)) do texts[text] = (texts[text] or 0) + 1 end
  end
  for text, times in pairs(texts) do
    for at, limiter in string.gmatch(string.match(text, '^[^\n]*\n?[^\n]*(.*)'), '\n(%d*) ?(limit:[^\n]+)') do
      if at == '' then used[limiter] = (used[limiter] or 0) + times end
    end
  end
  local counted, fields = {}, call('HRANDFIELD', K.slots, MOST_CLAIMS, 'WITHVALUES')
  for i = 1, #fields, 2 do counted[fields[i]], used[fields[i]] = fields[i + 1], used[fields[i]] or 0 end
  for limiter, slots in pairs(used) do
    local stored_count = counted[limiter] or call('HGET', K.slots, limiter)
    if tonumber(stored_count) ~= slots or slots == 0 then
      local problem = limiter .. ' counted ' .. uint(stored_count) .. ' slots in use, and claims held ' .. slots
      found('', '', '', problem, function()
        set_slots(limiter, slots)
        open_limiter(limiter)
      end)
    end
  end
end
