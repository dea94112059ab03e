#!lua
-- Comes before jobs are offered to several shards. It finds the first that this shard's queues would refuse, and
-- points the keys that belong here at their jobs' shards. K.pointers maps a key's digest, as bytes, to
-- '<address> <stamp>': see shards/keys/_fences.lua.
-- Input: ARGV[1] is msgpack of {the kind of producer (history/_memory.lua), {{queue, lane or false, whether it is
--   due, max_waiting or false}, ...}, the digests, their addresses, {digest = a pointer that may be replaced}}.
-- Output: msgpack of {how many of the jobs would be accepted, {each key's pointer}, {the positions, from 0, of the
--   keys that had one before}}. A pointer that leads elsewhere is left as it is.
-- Errors: OOM if Redis is full or nearly so.
-- include enqueue/_queue_checks

local kind, jobs, digests, addresses, replaceable = unpack(cmsgpack.unpack(ARGV[1]))
producer_kind = kind

local accepted = 0
for _, job in ipairs(jobs) do
  if check_queue({queue = job[1], lane = job[2]}, job[3], job[4]) then break end
  accepted = accepted + 1
end

local pointers, known = digests[1] and call('HMGET', K.pointers, unpack(digests)) or {}, {}
local microseconds = now * 1000 + time[2] % 1000
local fresh = format(' %d', microseconds)
for i, before in ipairs(pointers) do
  local address, stamp = addresses[i], fresh
  if before then
    local earlier_address, earlier_stamp = string.match(before, '^(%d+) (%d+)$')
    local is_replaced = not earlier_address or replaceable[digests[i]] == before
    if not is_replaced then known[#known + 1] = i - 1 end
    stamp = (is_replaced or earlier_address == address)
      and format(' %d', math.max(microseconds, (tonumber(earlier_stamp) or 0) + 1))
  end
  if stamp then
    pointers[i] = address .. stamp
    buffer('HSET', K.pointers, digests[i], pointers[i])
  end
end
return done(cmsgpack.pack({accepted, pointers, known}))
