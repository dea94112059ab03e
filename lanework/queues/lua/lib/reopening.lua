-- Gives every group that waits for a limit another look, a slice at a time, once the terms have changed.
-- A gate with waiters has either a slot in use or a timer, so K.slots and K.due lead to all of them.
-- The field `reopening` of K.limits is msgpack of {part, cursor, gates = {gate = groups still to open}}.
-- include limits

local MOST_REOPENED, SCAN_PAGE = 500, 500

-- Groups that are parked again go to the back, so opening as many as wait now reaches each of them once.
local function note_gate(gates, gate)
  local waiting = call('LLEN', K.waiters .. gate)
  if waiting > 0 then gates[gate] = waiting end
end

-- A gate that tenants share needs no search, so it opens in the same call as the terms change.
local function begin_reopening(earlier_terms)
  local gates = {}
  for _, limits in pairs(earlier_terms) do
    for _, limit in ipairs(limits) do
      if not limit[5] then note_gate(gates, gate_of(limit)) end
    end
  end
  call('HSET', K.limits, 'reopening', cmsgpack.pack({part = 'slots', cursor = '0', gates = gates}))
end

local function find_gates(state)
  local in_slots = state.part == 'slots'
  local page = in_slots and call('HSCAN', K.slots, state.cursor, 'COUNT', SCAN_PAGE)
    or call('ZSCAN', K.due, state.cursor, 'MATCH', '@limit:*', 'COUNT', SCAN_PAGE)
  for i = 1, #page[2], 2 do note_gate(state.gates, string.sub(page[2][i], in_slots and 1 or 2)) end
  state.cursor = page[1]
  if state.cursor == '0' then state.part = in_slots and 'timers' or 'done' end
end

-- Returns true if there is more to do.
local function reopen_some()
  local packed = call('HGET', K.limits, 'reopening')
  if not packed then return false end
  local state = unpacked(packed) or {}
  if type(state.gates) ~= 'table' or type(state.cursor) ~= 'string' or not string.find(state.cursor, '^%d+$') then
    state = {part = 'slots', cursor = '0', gates = {}}
  end
  local groups_left, pages_left = MOST_REOPENED, 2
  while groups_left > 0 do
    for gate, waiting in pairs(state.gates) do
      local opened = math.min(whole(waiting), groups_left)
      if opened > 0 then open_gate(gate, opened) end
      state.gates[gate], groups_left = whole(waiting) > opened and waiting - opened or nil, groups_left - opened
    end
    if next(state.gates) or state.part == 'done' or pages_left == 0 then break end
    find_gates(state)
    pages_left = pages_left - 1
  end
  if state.part == 'done' and not next(state.gates) then
    call('HDEL', K.limits, 'reopening')
    return false
  end
  call('HSET', K.limits, 'reopening', cmsgpack.pack(state))
  return true
end
