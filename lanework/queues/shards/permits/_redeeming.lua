-- Starts the jobs for which a consumer has brought permits. See shards/permits/_asking.lua.
-- Invariant: each permit is held by a claim afterwards, or else it has been returned.
-- include limits/_parking

-- Returns the verdict on a permit that has started nothing.
local function redeem(request, number, group, held)
  local name, subqueue = queue_and_subqueue(group)
  if call('SISMEMBER', K.permits .. group, number) == 0 then return 'unused' end
  if request.capacity.bytes <= 0 or call('HEXISTS', K.paused, 'queue:' .. name) == 1 then return 'early' end
  local queue = {
    name = name, subqueue = subqueue, turn = 0, weight = 1, taken = 0,
    permits_from = request.capacity.permits_from, needs_permits = true, permit = held,
  }
  local open, claimed_before = open_groups_list(name, subqueue), request.claimed_size
  call('SREM', K.permits .. group, number)
  call('LPUSH', open, group)
  take_parked(request, queue, group)
  -- A group that could go on has been left open.
  if call('LREM', open, 1, group) == 1 then ask_for_permits(queue, policy_of(request, split(group)[2]), group) end
  return request.claimed_size == claimed_before and 'unused'
end

-- Each permit is {its id, its claim's token, its payload}.
local function redeem_permits(request, permits)
  request.any_paused, request.capacity.bytes = true, 4 * 1024 * 1024
  flush()
  for _, permit in ipairs(permits) do
    local held = format('\n$%s %s %s', request.capacity.permits_from, permit[1], permit[2])
    local number, group = string.match(permit[3], '^%d+ (%d+) (.*)')
    local verdict = redeem(request, number, group, held)
    if verdict then return_permit(held, verdict) end
  end
end
