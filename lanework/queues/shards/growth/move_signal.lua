#!lua flags=allow-oom
-- One of the three steps in which a signal and the jobs that wait for it go to another shard.
-- Input: ARGV is the signal's name, and then 'export', or 'import' with what the export gave and the address of
--   its shard, or 'remove' with the address of the other.
-- Output: for an export, msgpack of the signal. Otherwise 1.
-- Errors: none.
-- include workflows/_signals

local name, step = ARGV[1], ARGV[2]
local waiters = K.signal_waiters .. name

if step == 'export' then
  local token, value = standing_signal(name)
  local left = token and math.max(uint(call('ZSCORE', K.signal_expiry, name)) - now, 0)
  return cmsgpack.pack({call('ZRANGE', waiters, 0, -1, 'WITHSCORES'), token, value, left})
elseif step == 'remove' then
  for _, id in ipairs(call('ZRANGE', waiters, 0, -1)) do
    local wait = read_wait({id = id}, name)
    local record = wait and cmsgpack.pack({'signal', wait.deadline, '', false, ARGV[3]})
    if record then call('HSET', K.steps .. id, name, 'W' .. record) end
  end
  forget_signal(name)
  call('SREM', K.undelivered, name)
  call('UNLINK', waiters)
  return 1
end

local waiting, token, value, left = unpack(cmsgpack.unpack(ARGV[3]))
for i = 1, #waiting, 2 do
  call('ZADD', waiters, waiting[i + 1], split_reference(waiting[i]) and waiting[i] or waiting[i] .. '@' .. ARGV[4])
end
if token then store_signal(name, token, value, left) end
return 1
