#!lua flags=no-writes
-- ARGV: how many batches at most, and a batch's id or none for the newest, those under way first.
-- Returns for each {id, pending, dead, then the fields below}.
-- include scripting/_base

local limit, ids = tonumber(ARGV[1]), {ARGV[2]}
if not ids[1] then
  for _, list in ipairs({K.batches, K.ended_batches}) do
    if #ids < limit then
      for _, id in ipairs(call('ZRANGE', list, 0, limit - #ids - 1, 'REV')) do ids[#ids + 1] = id end
    end
  end
end

local found = {}
for _, id in ipairs(ids) do
  local key = K.batch .. id
  local f = call('HMGET', key, 'dead', 'state', 'total', 'finished', 'canceled', 'on_dead', 'callback',
    'callback_task', 'created', 'ended')
  if f[2] then
    found[#found + 1] = {id, call('SCARD', key .. '/pending'), f[1] or call('SCARD', key .. '/dead'), unpack(f, 2)}
  end
end
return found
