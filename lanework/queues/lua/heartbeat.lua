#!lua flags=allow-oom
-- Registers a worker or renews it, with the leases of its children.
-- ARGV[1]: msgpack of {name, lease, queues, record, policies or false, new holders, holders to renew,
--   the last call that each has had answered}.
-- Returns {'stock worker', queue, its name}, {'unknown'} if the worker must send its policies, or
-- {'ok', holders that lost their lease, ids being canceled, 1 if it should do the chores, routes}.
-- include crew

local name, lease, queues, record, policies, new, holders, calls = unpack(cmsgpack.unpack(ARGV[1]))
local key, expiry = K.worker .. name, format('%d', now + lease)

if not policies and not (call('ZSCORE', K.crew, name) and call('EXISTS', key) == 1) then return {'unknown'} end
if record.starting then
  for _, queue in ipairs(queues) do
    local other = stock_worker(queue)
    if other then return {'stock worker', queue, other} end
  end
end

if policies then
  stamp_format()
  for task, policy in pairs(policies) do call('HSET', K.policy .. name, task, cmsgpack.pack(policy)) end
  call('HSETNX', key, 'birth', timestamp())
  call('HSET', key, 'hostname', record.hostname, 'pid', record.pid, 'version', record.version,
    'python_version', record.python_version, 'queues', table.concat(queues, ','), 'lanework', '1')
  if record.rescue then call('HSET', key, 'rescue', '1') end
  call('HSET', K.settings, 'history_budget', record.history_budget)
  call('SADD', K.workers, key)
  for _, queue in ipairs(queues) do
    call('SADD', K.queues, K.queue .. queue)
    call('SADD', K.queue_workers .. queue, key)
    call('SADD', K.queue_crew .. queue, key)
    if not record.rescue then call('HDEL', K.rescues, queue) end
  end
end
call('HSET', key, 'last_heartbeat', timestamp(), 'state', record.state)
if record.stopping then call('HSET', key, 'stopping', '1') end
call('ZADD', K.crew, expiry, name)

for _, holder in ipairs(new) do
  call('HSETNX', K.claims .. holder, '#call', '0')
  -- A value over 64 bytes makes Redis keep the hash as a table. It would search a compact one for each job.
  call('HSET', K.claims .. holder, '#worker', name, '#padding', string.rep('.', 65))
end
local lost = {}
for i, holder in ipairs(holders) do
  if (tonumber(call('HGET', K.claims .. holder, '#call')) or -1) >= (calls[i] or 0) then
    call('ZADD', K.leases, expiry, holder)
  else
    lost[#lost + 1] = holder
  end
end

return {
  'ok', lost, call('SRANDMEMBER', K.canceling, 5000), chores_are_free_for(name) and 1 or 0,
  call('SCARD', K.routes),
}
