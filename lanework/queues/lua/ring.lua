#!lua flags=allow-oom
-- Wakes a worker for each queue with ready jobs: stock RQ rings no bell, and a worker can die with a ring.
-- Also moves the due jobs that stock RQ scheduled, which have no timer. Returns 1 if there are more.
-- include foreign

local more, left = 0, 1000

local function offer_due(queue)
  local registry = K.scheduled .. queue
  local due = call('ZRANGE', registry, '-inf', format('%.3f', now / 1000), 'BYSCORE', 'LIMIT', 0, 1000, 'WITHSCORES')
  local foreign = {}
  for i = 1, #due, 2 do
    local phase = redis.pcall('HGET', K.job .. due[i], 'phase')
    if STATUS[phase] ~= 'scheduled' then foreign[#foreign + 1], foreign[#foreign + 2] = due[i], due[i + 1] end
  end
  for _, entry in ipairs(by_time(foreign)) do
    local job = load(entry.id)
    batch('ZREM', registry, entry.id)
    more, left = 1, left - 1
    if job and job.status == 'scheduled' then
      call('HSET', job.key, 'once_at', format('%.3f', entry.due))
      offer(job.key, job.id, queue)
    end
  end
end

for _, key in ipairs(call('SMEMBERS', K.queues)) do
  local queue = string.sub(key, #(K.queue) + 1)
  if call('EXISTS', K.queue_crew .. queue) == 1 then
    if left > 0 then offer_due(queue) end
    ringing[queue] = ringing[queue] or call('EXISTS', key, K.open_groups .. queue) > 0
  end
end
return done(more)
