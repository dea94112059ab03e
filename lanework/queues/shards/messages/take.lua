#!lua flags=allow-oom
-- Drops the messages that have been delivered, and reads the next. They stay until they too are delivered.
-- Input: ARGV[1] is msgpack of {{address = the id of the last that was delivered}, whether to read, the addresses
--   to leave out}.
-- Output: for each address that has messages, {the address, 1 if there are more, {id, msgpack, ...}}.
-- Errors: none.
-- include scripting/_base

local MOST_MESSAGES, MOST_BYTES, PAGE = 200, 2 * 1024 * 1024, 20
local delivered, reads, left_out = unpack(cmsgpack.unpack(ARGV[1]))

for address, id in pairs(delivered) do
  local key = K.messages .. address
  call('XTRIM', key, 'MINID', id)
  call('XDEL', key, id)
  -- The stream itself stays, since it knows which ids have been used.
  if call('XLEN', key) == 0 then call('SREM', K.addressees, address) end
end

local function first_messages(address)
  local flat, bytes, after = {}, 0, '-'
  while #flat < 2 * MOST_MESSAGES and bytes < MOST_BYTES do
    local page = call('XRANGE', K.messages .. address, after, '+', 'COUNT', PAGE)
    for _, entry in ipairs(page) do
      flat[#flat + 1], flat[#flat + 2] = entry[1], entry[2][2]
      bytes, after = bytes + #entry[2][2], '(' .. entry[1]
    end
    if #page < PAGE then return {address, 0, flat} end
  end
  return {address, 1, flat}
end

local found = {}
for _, address in ipairs(reads and call('SMEMBERS', K.addressees) or {}) do
  local messages = not left_out[address] and first_messages(address)
  if messages and messages[3][1] then
    found[#found + 1] = messages
  elseif messages then
    call('SREM', K.addressees, address)
  end
end
return found
