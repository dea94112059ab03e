#!lua flags=allow-oom
-- Removes the first of the given ids that is in rq-scheduler's store. Returns 1 if there was one.
-- Keeps to the stored format.
-- include scripting/_base

for _, id in ipairs(ARGV) do
  if call('ZREM', K.schedules, id) == 1 then
    local f = redis.pcall('HMGET', K.job .. id, 'source', 'phase')
    -- The hash of a schedule in the code stays, or a running scheduler would take it for lost.
    if f[1] ~= 'code' and not f[2] then
      call('DEL', K.job .. id)
      call('SREM', K.cron, id)
    end
    return 1
  end
end
return 0
