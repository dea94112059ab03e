#!lua flags=allow-oom
-- Wakes a worker for each queue with ready jobs: stock RQ rings no bell, and a worker can die with a ring.
-- Also moves the due jobs that stock RQ scheduled, which have no timer. Returns 1 if there are more.
-- include job

local more = 0
for _, key in ipairs(call('SMEMBERS', K.queues)) do
  local queue = string.sub(key, #(K.queue) + 1)
  if call('EXISTS', K.queue_crew .. queue) == 1 then
    local due = call('ZRANGE', K.scheduled .. queue, '-inf', format('%.3f', now / 1000), 'BYSCORE', 'LIMIT', 0, 100)
    for _, id in ipairs(due) do
      local job = load(id)
      if not job or STATUS[job.phase] ~= 'scheduled' then
        call('ZREM', K.scheduled .. queue, id)
        more = 1
        if job and job.status == 'scheduled' then
          call('HSET', job.key, 'status', 'queued', 'enqueued_at', timestamp())
          call('RPUSH', key, id)
        end
      end
    end
    ringing[queue] = call('EXISTS', key, K.open_groups .. queue) > 0
  end
end
return done(more)
