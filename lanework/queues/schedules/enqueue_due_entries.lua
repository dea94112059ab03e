#!lua flags=allow-oom
-- Moves single jobs that are due from rq-scheduler's store to their queues, for a worker to import.
-- Input: ARGV is each job's id and the score that was read. A job whose score has changed since is left alone.
-- Output: how many left the store.
-- Errors: none.
-- include imports/_rq_due

local released, queues = 0, {}
for i = 1, #ARGV, 2 do
  local id, due = ARGV[i], ARGV[i + 1]
  if call('ZSCORE', K.schedules, id) == due then
    local job = load(id)
    if job and job.status ~= 'canceled' then
      call('HSET', job.key, 'due', due, 'status', 'scheduled')
      call('ZADD', K.scheduled .. job.queue, due, id)
      queues[job.queue] = true
    end
    released = released + call('ZREM', K.schedules, id)
  end
end
for queue in pairs(queues) do
  call('SADD', K.queues, K.queue .. queue)
  append_due_rq_jobs(queue)
end
return done(released)
