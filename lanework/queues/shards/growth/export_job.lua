#!lua flags=no-writes
-- Reads all of a job that waits for a time or is a dead letter, for shards/growth/import_job.lua.
-- Input: ARGV[1] is its id.
-- Output: msgpack of it, or nil if there is no such job.
-- Errors: none.
-- include jobs/_dead_letters
-- include enqueue/_idempotency

local job = load(ARGV[1])
if not job then return nil end

local key, debounce, timer = unpack(call('HMGET', job.key, 'idempotency_key', 'debounce', 'timer'))
local attempts, frames = call('LRANGE', K.attempts .. job.id, 0, -1), {}
local digests = (unpacked(attempts[#attempts]) or {})[7]
for digest in string.gmatch(type(digests) == 'string' and digests or '', '%x+') do
  frames[digest] = call('HGET', K.tracebacks, digest) or ''
end
local digest = key and key_digest(job.task, key)
local at = job.phase == 'dead' and call('ZSCORE', K.dead .. cause_of(job), job.id) or call('ZSCORE', K.due, timer or '')

return cmsgpack.pack({
  id = job.id, fields = call('HGETALL', job.key), steps = call('HGETALL', K.steps .. job.id), attempts = attempts,
  frames = frames, at = uint(at or now), holds_lane = job.lane and heads_lane(job),
  key = digest and recorded_owner(digest) == job.id and {digest, call('HGET', K.idempotency, digest)},
  debounce = debounce and call('HGET', K.debounce, debounce) == job.id and debounce,
})
