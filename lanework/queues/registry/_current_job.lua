-- Shows RQ's tools one of a worker's running jobs as its current job.
-- RQ's dashboard unpickles a current job's call, and fails on a real job's. So each worker has a placeholder job
-- under K.current_job, whose call is a pickle of the task's name and no arguments.
-- Invariant: the placeholder is in no list, and lasts as long as its worker, so that a reader never misses it.
-- include jobs/_rq_views

-- Returns the placeholder's key, its id, and what RQ calls its execution.
local function placeholder_of(worker)
  local key = K.current_job .. string.sub(redis.sha1hex(worker), 1, 12)
  local id = string.sub(key, #(K.job) + 1)
  return key, id, id .. ':0'
end

local function any_claimed_job(consumers)
  local MORE_THAN_OWN_FIELDS = 4
  for _, consumer in ipairs(consumers) do
    for _, field in ipairs(call('HRANDFIELD', K.claims .. consumer, MORE_THAN_OWN_FIELDS)) do
      if string.sub(field, 1, 1) ~= '#' then return field end
    end
  end
end

local function show_current_job(worker, consumers)
  local worker_key, running = K.worker .. worker, any_claimed_job(consumers)
  local f = running and try('HMGET', K.job .. running, 'task', 'origin', 'created_at', 'started_at') or {}
  if not (f[1] and f[2] and f[3] and f[4]) then
    call('HDEL', worker_key, 'current_job')
    return call('DEL', worker_key .. ':executions')
  end
  local task, key, id, execution = shown_by_rq(f[1]), placeholder_of(worker)
  local pickled_call, seconds = '\128\2(X' .. struct.pack('<I4', #task) .. task .. 'N)}t.', format('%d', now / 1000)
  call('HSET', key, 'data', pickled_call, 'description', task .. ', job ' .. shown_by_rq(running), 'status', 'started',
    'origin', f[2], 'created_at', f[3], 'started_at', f[4])
  call('HSET', K.execution .. execution, 'created_at', seconds, 'last_heartbeat', seconds)
  call('SADD', worker_key .. ':executions', execution)
  call('HSET', worker_key, 'current_job', id) -- RQ 2 reads this instead.
end

local function remove_current_job(worker)
  local key, _, execution = placeholder_of(worker)
  call('DEL', K.worker .. worker .. ':executions', K.execution .. execution, key)
end
