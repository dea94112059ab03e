-- The records of workers, and of which queues they serve.
-- K.served has the queues that no regular worker serves, and how the last one left them: 'stopped' or 'vanished'.
-- Invariant: a worker that cannot run jobs does not count as serving. One that is stuck counts as vanished.
-- include registry/_current_job
-- hot: rq_worker_of

-- The name of a worker of RQ's that is registered on the queue, if there is one.
local function rq_worker_of(queue)
  local registered = call('SCARD', K.queue_workers .. queue)
  if registered == 0 or registered == call('SCARD', K.queue_heartbeats .. queue) then return nil end
  for _, key in ipairs(call('SDIFF', K.queue_workers .. queue, K.queue_heartbeats .. queue)) do
    if call('EXISTS', key) == 1 and call('HEXISTS', key, 'death') + call('HEXISTS', key, 'lanework') == 0 then
      return string.sub(key, #(K.worker) + 1)
    end
  end
end

local function comma_list(text)
  local items = {}
  for item in string.gmatch(text or '', '[^,]+') do items[#items + 1] = item end
  return items
end

-- A record from format 1 has no health.
local function is_serving(health)
  return health ~= 'starting' and health ~= 'stuck'
end

-- The lower of two capacities in each figure. A capacity is '<threads> <async jobs> <bytes, or 0 for any>'.
local function lower_capacity(first, second)
  local figures = {string.match(first, '^(%d+) (%d+) (%d+)$')}
  for i, figure in ipairs({string.match(second or '', '^(%d+) (%d+) (%d+)$')}) do
    if figures[i] == '0' or figures[i] and figure ~= '0' and tonumber(figure) < tonumber(figures[i]) then
      figures[i] = figure
    end
  end
  return table.concat(figures, ' ')
end

-- Notes that a regular worker no longer serves these queues. `how` is 'stopped' or 'vanished'.
local function note_absence(key, queues, how)
  local capacity, serving = how == 'vanished' and call('HGET', key, 'capacity'), {[key] = false}
  local function has_other_worker(queue)
    for _, other in ipairs(call('SMEMBERS', K.queue_heartbeats .. queue)) do
      if serving[other] == nil then
        local f = call('HMGET', other, 'queues', 'health', 'rescue')
        serving[other] = f[1] and is_serving(f[2]) and not f[3]
      end
      if serving[other] then return true end
    end
  end
  for _, queue in ipairs(queues) do
    if not has_other_worker(queue) then call('HSET', K.served, queue, how) end
    if capacity then
      local field = 'capacity:' .. queue
      call('HSET', K.settings, field, lower_capacity(capacity, call('HGET', K.settings, field)))
    end
  end
end

local function unregister(key, queue)
  call('SREM', K.queue_workers .. queue, key)
  call('SREM', K.queue_heartbeats .. queue, key)
end

-- The settings of limits depend on which workers there are: see limits/_settings.lua.
local function withdraw_limits()
  if call('EXISTS', K.heartbeats) == 1 then return call('HSET', K.limits, 'review', '1') end
  -- With no record of the settings, the next worker rechecks every group.
  if call('HEXISTS', K.limits, 'reopening') == 1 then call('HDEL', K.settings, 'limits_in_force') end
  call('DEL', K.limits)
end

local function remove_worker(name, signed_off)
  local key = K.worker .. name
  local f = call('HMGET', key, 'queues', 'stopping', 'rescue', 'health')
  local queues, was_stopped = comma_list(f[1]), (signed_off or f[2]) and f[4] ~= 'stuck'
  for _, queue in ipairs(queues) do unregister(key, queue) end
  -- A worker that is stopped before it ever served must not make a dead queue look cleanly stopped.
  if not f[3] and not (was_stopped and f[4] == 'starting') then
    note_absence(key, queues, was_stopped and 'stopped' or 'vanished')
  end
  if call('ZREM', K.heartbeats, name) == 1 then withdraw_limits() end
  call('SREM', K.workers, key)
  call('DEL', key, K.policy .. name)
  remove_current_job(name)
end

local function scheduler_is_running()
  return call('ZCOUNT', K.schedulers, now_text, '+inf') > 0
end

-- While no scheduler runs, one worker at a time does its maintenance.
local function needs_leader_for(name)
  if scheduler_is_running() or call('HGET', K.worker .. name, 'health') == 'stuck' then return false end
  local f = call('HMGET', K.settings, 'stand_in', 'stand_in_until')
  return f[1] == name or uint(f[2]) <= now
end
