-- An idempotency key is kept by the shard of its job, and the key's own shard has a pointer to that one
-- (shards/keys/reserve.lua). Each use gives the pointer a later stamp. A producer that moves the pointer first leaves
-- a fence where it led: K.fences has the key's digest, scored by the pointer's last stamp.
-- Invariant: no job takes a key under a stamp that is fenced, so only one shard can have the key.
-- include scripting/_base

local any_fences

local function is_fenced(digest, stamp)
  any_fences = any_fences or call('EXISTS', K.fences)
  return any_fences == 1 and tonumber(stamp) <= (tonumber(call('ZSCORE', K.fences, digest)) or 0)
end

local function put_fence(digest, stamp)
  local LIFETIME = 86400000
  call('ZREMRANGEBYSCORE', K.fences, '-inf', format('%d', stamp - 1000 * LIFETIME))
  call('ZADD', K.fences, 'GT', stamp, digest)
  call('PEXPIRE', K.fences, LIFETIME)
end
