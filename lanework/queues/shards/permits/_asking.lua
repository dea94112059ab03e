-- On a sharded app a limit, or a queue's concurrency, is counted in one place for all shards. A job under either is
-- parked, and its group asks there for permits. Each lets the group start one job or one chunk.
-- K.permits has the numbers of those that a group has asked for and not yet used.
-- Invariants:
--   A group with jobs has asked for a permit, unless it is open or waits for something else.
--   A claim holds its permit as '$<address> <id> <token>', and returns it when it is released.
-- include jobs/_job

-- Stands in for a limiter.
local PERMIT = 'permit'

local function needs_permit(queue, policy)
  return queue.permits_from and (queue.needs_permits or policy.limits[1])
end

local function ask_for_permits(queue, policy, group)
  local MOST_ASKED, key, list = 32, K.permits .. group, K.parked .. group
  local wanted = math.ceil(call('LLEN', list) / (policy.chunk and policy.chunk[1] or 1))
  local missing = math.min(wanted, MOST_ASKED) - call('SCARD', key)
  local tenant = missing > 0 and try('HGET', K.job .. call('LINDEX', list, 0), 'tenant')
  for _ = 1, missing do
    local number = format('%d', add(K.settings, 'serial', 1))
    call('SADD', key, number)
    send(queue.permits_from, 'permit wanted', number, group, type(tenant) == 'string' and tenant)
  end
end

-- `held` is a claim's limiters. shards/permits/_granting.lua lists the verdicts.
local function return_permit(held, verdict)
  local address, id, token = string.match(held, '\n%$(%d+) (%S+) (%S+)')
  if address then send(address, 'permit returned', id, token, verdict) end
end
