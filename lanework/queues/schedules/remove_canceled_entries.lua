#!lua flags=allow-oom
-- Takes canceled jobs out of rq-scheduler's store, where they would stay until they are due. ARGV: their ids.
-- include scripting/_base

for i, score in ipairs(call('ZMSCORE', K.schedules, unpack(ARGV))) do
  if score and redis.pcall('HGET', K.job .. ARGV[i], 'status') == 'canceled' then call('ZREM', K.schedules, ARGV[i]) end
end
