#!lua flags=allow-oom
-- Registers a worker, or renews its lease and those of its consumers.
-- Input: ARGV[1] = msgpack of {name, lease, record, new consumers, consumers to renew, the last call that each has
--   had answered}. The record has `queues` only if they may have changed, and an `introduction` only if asked.
-- Output: {'ok', consumers that lost their lease, ids being canceled, 1 if the worker should be the leader, the
--   number of routes, the number of routes forgotten so far}.
-- Errors: it returns {'unknown'} if the worker must introduce itself, and {'rq worker', queue, its name} if
--   a worker of RQ's serves one of the queues.
-- include registry/_workers
-- include limits/_settings
-- include maintenance/_clock
-- include memory_limit/_limit

local name, lease, record, new, consumers, calls = unpack(cmsgpack.unpack(ARGV[1]))
local key, expiry, introduction = K.worker .. name, format('%d', now + lease), record.introduction
local was = call('HMGET', key, 'queues', 'health', 'rescue', 'rank', 'current_job')

if not introduction and not (was[1] and call('ZSCORE', K.heartbeats, name)) then return {'unknown'} end
if introduction and introduction.is_first then
  for _, queue in ipairs(record.queues) do
    local other = rq_worker_of(queue)
    if other then return {'rq worker', queue, other} end
  end
end

local function introduce()
  stamp_format()
  for task, policy in pairs(introduction.policies) do call('HSET', K.policy .. name, task, cmsgpack.pack(policy)) end
  call('HSETNX', key, 'birth', timestamp())
  call('HSET', key, 'hostname', introduction.hostname, 'pid', introduction.pid, 'version', introduction.version,
    'python_version', introduction.python_version, 'lanework', '1', 'terms', declare_limits(introduction.terms),
    'lease', format('%d', lease))
  declare_concurrency(key, introduction.concurrency)
  if introduction.rescue then call('HSET', key, 'rescue', '1') end
  if introduction.capacity then call('HSET', key, 'capacity', introduction.capacity) end
  call('HSET', K.settings, 'history_budget', introduction.history_budget)
  -- Nothing else can show that a Redis which evicted has been put right.
  local is_new = introduction.is_first and not introduction.rescue
  if is_new and call('HGET', K.settings, 'limit_source') == 'evictions' then forget_limit() end
  call('SADD', K.workers, key)
end

-- Returns the queues that are new to the worker.
local function register(queues)
  local registered, added = {}, {}
  for _, queue in ipairs(comma_list(was[1])) do registered[queue] = true end
  for _, queue in ipairs(queues) do
    if introduction or not registered[queue] then
      buffer('SADD', K.queues, K.queue .. queue)
      call('SADD', K.queue_workers .. queue, key)
      call('SADD', K.queue_heartbeats .. queue, key)
      added[#added + 1] = queue
    end
    registered[queue] = nil
  end
  for queue in pairs(registered) do unregister(key, queue) end
  call('HSET', key, 'queues', table.concat(queues, ','))
  return added
end

local function note_presence(queues)
  for _, queue in ipairs(queues) do
    buffer('HDEL', K.served, queue)
    buffer('HDEL', K.rescues, queue)
    buffer('HDEL', K.settings, 'capacity:' .. queue)
  end
end

-- A worker that has served still counts while it replaces its processes or shuts down, until it is stuck.
local was_serving, health = was[1] and is_serving(was[2]), record.health
if was_serving and health ~= 'working' and (health == 'starting' or record.stopping) then health = 'restarting' end
if health == 'starting' and was[2] == 'stuck' then health = 'stuck' end

if introduction then introduce() end
notice_jump() -- The leases go by this reading, which may be the only one between two steps.
-- A list that was made before the last queues were forgotten would bring them back. The worker sends another.
local forgotten_routes = uint(call('HGET', K.settings, 'forgotten_routes'))
local is_current = introduction or record.queues and record.forgotten_routes == forgotten_routes
local added = is_current and register(record.queues) or {}

call('HSET', key, 'last_heartbeat', timestamp(), 'state', record.state, 'health', health)
if record.stopping then call('HSET', key, 'stopping', '1') end
call('ZADD', K.heartbeats, expiry, name)

if not (was[3] or introduction and introduction.rescue) then
  if health == 'stuck' then note_absence(key, comma_list(call('HGET', key, 'queues')), 'vanished') end
  if is_serving(health) then
    note_presence(was_serving and added or comma_list(call('HGET', key, 'queues')))
    if not was[4] then rank_highest(key) end
  end
end
enforce_settings(introduction and name)

for _, consumer in ipairs(new) do
  call('HSETNX', K.claims .. consumer, '#call', '0')
  -- A value over 64 bytes makes Redis keep the hash as a table. It would search a compact one for each job.
  call('HSET', K.claims .. consumer, '#worker', name, '#padding', string.rep('.', 65))
end
local lost = {}
for i, consumer in ipairs(consumers) do
  if (tonumber(call('HGET', K.claims .. consumer, '#call')) or -1) >= (calls[i] or 0) then
    call('ZADD', K.leases, expiry, consumer)
  else
    lost[#lost + 1] = consumer
  end
end
if record.state == 'busy' or was[5] then show_current_job(name, consumers) end

return done({
  'ok', lost, call('SRANDMEMBER', K.canceling, 5000), needs_leader_for(name) and 1 or 0,
  call('SCARD', K.routes), forgotten_routes,
})
