#!lua flags=allow-oom
-- Looks for the jobs that have some idempotency keys.
-- Input: ARGV[1] is msgpack of {{digest, the call's options, a stamp to fence if no job has the key, or false}, ...}.
-- Output: for each, {the job's id, 1 if its arguments conflict with the call's}, or nil.
-- Errors: none.
-- include enqueue/_idempotency
-- include shards/keys/_fences

local found = {}
for i, key in ipairs(cmsgpack.unpack(ARGV[1])) do
  local owner, conflicts = check_key(key[1], key[2])
  if not owner and key[3] then put_fence(key[1], key[3]) end
  found[i] = owner and {owner, conflicts and 1 or 0} or false
end
return found
