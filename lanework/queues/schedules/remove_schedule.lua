#!lua flags=allow-oom
-- Removes a schedule, or a single job, from rq-scheduler's store.
-- Input: ARGV is the ids that it may have. Only the first that is in the store is removed.
-- Output: 1 if there was one, else 0.
-- Errors: none.
-- format: keep
-- include scripting/_base

for _, id in ipairs(ARGV) do
  if call('ZREM', K.schedules, id) == 1 then
    local source, phase = unpack(redis.pcall('HMGET', K.job .. id, 'source', 'phase'))
    -- The hash of a schedule in the code stays, or a running scheduler would think it lost and save it again.
    if source ~= 'code' and not phase then
      call('DEL', K.job .. id)
      call('SREM', K.cron, id)
    end
    return 1
  end
end
return 0
