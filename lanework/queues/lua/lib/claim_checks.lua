-- What consistent claims, limit slots and parked groups are. lib/consistency.lua says how checks report.
-- include endings

local holders
local function holder_of(id)
  holders = holders or call('ZRANGE', K.leases, 0, -1)
  for _, holder in ipairs(holders) do
    if call('HEXISTS', K.claims .. holder, id) == 1 then return holder end
  end
end

local function is_claimed(id)
  flush()
  return holder_of(id) ~= nil
end

local function claim_on(id, holder)
  local text = holder and call('HGET', K.claims .. holder, id)
  return text and parse_claim(holder, text)
end

-- An entry of K.wip is '<id>:<holder>-<call>'. All have one score, so they sort by id.
local function runs_of(job)
  return call('ZRANGE', K.wip .. job.queue, '[' .. job.id .. ':', '(' .. job.id .. ';', 'BYLEX')
end

local function holder_in(run)
  return string.match(run, ':([^:-]*)[^:]*$') or ''
end

local function end_unclaimed_run(job)
  local reason = noted(job, 'cancel')
  for _, run in ipairs(runs_of(job)) do batch('ZREM', K.wip .. job.queue, run) end
  if reason then
    call('SREM', K.canceling, job.id)
    return cancel(job, reason)
  end
  increase(job, 'lapses', 1)
  record_attempt(job, 'lapse', {'ClaimLost', 'No worker held the job, so how this run ended is not known.', ''})
  make_ready(job, true)
end

-- Returns a problem of a running job and its repair, or nothing.
local function run_problem(job)
  for _, run in ipairs(runs_of(job)) do
    local holder = holder_in(run)
    local claim, lease = claim_on(job.id, holder), call('ZSCORE', K.leases, holder)
    if claim and not lease then
      -- A process that lives renews this lease, and one that does not loses the job in the usual way.
      return 'was held under no lease', function() call('ZADD', K.leases, format('%d', now + 60000), holder) end
    end
    if claim and job.id .. claim.run == run then return end
    -- A process whose claims are all gone may run the job until it hears so, or its lease ends.
    if whole(lease) > now and call('HEXISTS', K.claims .. holder, '#call') == 0 then return end
  end
  local claim = claim_on(job.id, holder_of(job.id))
  if not claim then return 'was running with no claim', function() end_unclaimed_run(job) end end
  if call('ZSCORE', claim.wip, job.id .. claim.run) then return end
  return 'was in no list', function() call('ZADD', claim.wip, 'inf', job.id .. claim.run) end
end

-- The gates at which a group may wait. Only workers' policies tell, so this is nil while its queue has none.
local function gates_of(queue, task, tenant)
  local workers, gates = call('SRANDMEMBER', K.queue_crew .. queue, 5), {'task:' .. task, 'memory'}
  for _, key in ipairs(workers) do
    local policy = unpacked(call('HGET', K.policy .. string.sub(key, #(K.worker) + 1), task)) or {}
    for _, limit in ipairs(type(policy.limits) == 'table' and policy.limits or {}) do
      if type(limit) == 'table' and type(limit[1]) == 'string' then gates[#gates + 1] = gate_of(limit, tenant) end
    end
  end
  return workers[1] and gates
end

local function may_hold(key, group)
  return call('LPOS', key, group, 'MAXLEN', 1000) or call('LLEN', key) > 1000
end

local checked_groups = {}

-- Returns a problem of a parked job's group and its repair, or nothing.
local function group_problem(queue, group)
  if checked_groups[group] then return end
  checked_groups[group] = true
  local function reopen()
    call('SADD', K.groups .. queue, group)
    if not may_hold(K.open_groups .. queue, group) then call('RPUSH', K.open_groups .. queue, group) end
    ringing[queue] = true
  end
  if call('SISMEMBER', K.groups .. queue, group) == 0 then return 'was parked in a group that was in no list', reopen end
  local _, task, tenant = unpack(split(group))
  local gates = gates_of(queue, task or '', tenant or '')
  -- While the terms of limits change, groups still wait at the old gates.
  if not gates or may_hold(K.open_groups .. queue, group) or call('HEXISTS', K.limits, 'reopening') == 1 then return end
  for _, gate in ipairs(gates) do
    local will_open = call('HEXISTS', K.slots, gate) == 1 or call('ZSCORE', K.due, '@' .. gate)
      or gate == gates[1] and call('HEXISTS', K.paused, gate) == 1
    if will_open and may_hold(K.waiters .. gate, group) then return end
  end
  return 'was parked in a group that nothing would open', function()
    for _, gate in ipairs(gates) do call('LREM', K.waiters .. gate, 1, group) end
    reopen()
  end
end

local function check_holder(holder, found)
  local fields = call('HRANDFIELD', K.claims .. holder, 250, 'WITHVALUES')
  for i = 1, #fields, 2 do
    -- A job that was deleted while it ran keeps its claim.
    local job = string.sub(fields[i], 1, 1) ~= '#' and load(fields[i])
    if job and job.phase and job.phase ~= 'running' then
      local claim = parse_claim(holder, fields[i + 1])
      found(job.id, job.queue, job.phase, 'job ' .. job.id .. ' was claimed but not running', function()
        release(claim, job.id)
        leave_gates(claim.gates, false)
      end)
    end
  end
end

-- The slots in use are those that claims name. They can be counted only while one call can read all claims.
local function check_slots(found)
  local MOST_CLAIMS, used, claims, texts = 20000, {}, 0, {}
  flush()
  for _, holder in ipairs(call('ZRANGE', K.leases, 0, -1)) do
    claims = claims + call('HLEN', K.claims .. holder)
    if claims > MOST_CLAIMS then return end
    for _, text in ipairs(call('HVALS', K.claims .. holder)) do texts[text] = (texts[text] or 0) + 1 end
  end
  for text, times in pairs(texts) do
    for at, gate in string.gmatch(string.match(text, '^[^\n]*\n?[^\n]*(.*)'), '\n(%d*) ?([^\n]+)') do
      if at == '' then used[gate] = (used[gate] or 0) + times end
    end
  end
  local counted, fields = {}, call('HRANDFIELD', K.slots, MOST_CLAIMS, 'WITHVALUES')
  for i = 1, #fields, 2 do counted[fields[i]], used[fields[i]] = fields[i + 1], used[fields[i]] or 0 end
  for gate, slots in pairs(used) do
    local count = counted[gate] or call('HGET', K.slots, gate)
    if tonumber(count) ~= slots or slots == 0 then
      found('', '', '', gate .. ' counted ' .. whole(count) .. ' slots in use, and claims held ' .. slots, function()
        if slots > 0 then call('HSET', K.slots, gate, slots) else call('HDEL', K.slots, gate) end
        open_gate(gate, 16)
      end)
    end
  end
end

-- Checks the claims of a few holders, and after the last of them the slots. The cursor is a rank.
local function check_claims(cursor, found)
  local PAGE = 4
  local page = call('ZRANGE', K.leases, whole(cursor), whole(cursor) + PAGE - 1)
  for _, holder in ipairs(page) do check_holder(holder, found) end
  if #page == PAGE then return format('%d', whole(cursor) + PAGE) end
  check_slots(found)
  return '0'
end
