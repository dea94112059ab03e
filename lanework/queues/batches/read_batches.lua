#!lua flags=no-writes
-- Reads one batch, or the newest batches with those under way first.
-- Input: ARGV is how many batches at most, how many to skip, and then the id if one batch is wanted.
-- Output: for each, {id, pending, dead, state, total, finished, canceled, on_dead, callback, its task, created, ended}.
-- Errors: none.
-- include scripting/_base

local limit, skipped, ids = tonumber(ARGV[1]), tonumber(ARGV[2]), {ARGV[3]}
if not ids[1] then
  for _, list in ipairs({K.batches, K.ended_batches}) do
    if #ids < limit then
      for _, id in ipairs(call('ZRANGE', list, skipped, skipped + limit - #ids - 1, 'REV')) do ids[#ids + 1] = id end
      skipped = math.max(skipped - call('ZCARD', list), 0)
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
