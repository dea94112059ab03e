#!lua
-- Stores a job that another shard has exported, unless it is here already.
-- Input: ARGV is what shards/growth/export_job.lua gave, and that shard's address.
-- Output: 1.
-- Errors: OOM if Redis is full.
-- include claims/_endings

local moved = cmsgpack.unpack(ARGV[1])
local key = K.job .. moved.id
if call('EXISTS', key) == 1 then return 1 end

local function write_in_parts(command, target, values)
  local AT_ONCE = 1000
  for i = 1, #values, AT_ONCE do call(command, target, unpack(values, i, math.min(i + AT_ONCE - 1, #values))) end
end

write_in_parts('HSET', key, moved.fields)
write_in_parts('HSET', K.steps .. moved.id, moved.steps)
write_in_parts('RPUSH', K.attempts .. moved.id, moved.attempts)
for digest, frames in pairs(moved.frames) do
  add(K.tracebacks, '#' .. digest, 1)
  call('HSETNX', K.tracebacks, digest, frames)
end
if moved.key then call('HSET', K.idempotency, unpack(moved.key)) end
if moved.debounce then call('HSET', K.debounce, moved.debounce, moved.id) end
call('HDEL', key, 'timer_base', 'watched')

local job = load(moved.id)
local expires_at, tick_of = unpack(call('HMGET', key, 'expires_at', 'tick_of'))
if expires_at then call('ZADD', K.expiring, uint(expires_at), job.id) end
if tick_of and not split_reference(tick_of) then call('HSET', key, 'tick_of', tick_of .. '@' .. ARGV[2]) end
for _, field in ipairs({'lane', unpack(SEARCHED)}) do index(job, field, call('HGET', key, field)) end
call('SADD', K.queues, K.queue .. job.queue)
count('accepted', job)

if job.phase == 'dead' then list_dead_letter(job, moved.at) else schedule(job, job.phase, moved.at) end
if moved.holds_lane then
  save_lane(job.lane, job.id)
  hold_lane(job.lane)
end
return done(1)
