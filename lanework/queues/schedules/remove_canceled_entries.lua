#!lua flags=allow-oom
-- Takes canceled jobs out of rq-scheduler's store, where they would otherwise stay until they are due.
-- Input: ARGV is their ids.
-- Output: nil.
-- Errors: none.
-- include scripting/_base

for i, score in ipairs(call('ZMSCORE', K.schedules, unpack(ARGV))) do
  if score and redis.pcall('HGET', K.job .. ARGV[i], 'status') == 'canceled' then call('ZREM', K.schedules, ARGV[i]) end
end
