#!lua flags=allow-oom
-- Removes the pointers whose keys were found to be free, and reads some more that have not been used for an hour.
-- Input: ARGV[1] is msgpack of {a cursor, {digest = its pointer when its key was found to be free}}.
-- Output: {the next cursor, how many it looked at, {digest, pointer, ...}}.
-- Errors: none.
-- include scripting/_base

local UNUSED_FOR, PAGE = 3600000, 500
local cursor, free = unpack(cmsgpack.unpack(ARGV[1]))

for digest, pointer in pairs(free) do
  if call('HGET', K.pointers, digest) == pointer then call('HDEL', K.pointers, digest) end
end

local page, unused = call('HSCAN', K.pointers, cursor, 'COUNT', PAGE), {}
for i = 1, #page[2], 2 do
  if (tonumber(string.match(page[2][i + 1], '%d*$')) or 0) < (now - UNUSED_FOR) * 1000 then
    unused[#unused + 1], unused[#unused + 2] = page[2][i], page[2][i + 1]
  end
end
return {page[1], #page[2] / 2, unused}
