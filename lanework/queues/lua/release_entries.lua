#!lua flags=allow-oom
-- Moves due jobs that run once from rq-scheduler's store to their queues, for a worker to adopt.
-- ARGV: each one's id and the score that was read. Returns how many left the store.
-- include foreign

local released = 0
for i = 1, #ARGV, 2 do
  local id, due = ARGV[i], ARGV[i + 1]
  if call('ZSCORE', K.schedules, id) == due then
    released = released + call('ZREM', K.schedules, id)
    local job = load(id)
    if job and job.status ~= 'canceled' then
      call('HSET', job.key, 'due', due)
      offer(job.key, id, job.queue)
    end
  end
end
return done(released)
