-- Workers' records. K.served says how each queue's last worker left: 'stopped' or 'vanished'.
-- include base

-- A worker of stock RQ that is registered on the queue, if there is one.
local function stock_worker(queue)
  local registered = call('SCARD', K.queue_workers .. queue)
  if registered == 0 or registered == call('SCARD', K.queue_crew .. queue) then return nil end
  for _, key in ipairs(call('SDIFF', K.queue_workers .. queue, K.queue_crew .. queue)) do
    if call('EXISTS', key) == 1 and call('HEXISTS', key, 'death') == 0 then
      return string.sub(key, #(K.worker) + 1)
    end
  end
end

local function remove_worker(name, signed_off)
  local key = K.worker .. name
  local f = call('HMGET', key, 'queues', 'stopping', 'rescue')
  for queue in string.gmatch(f[1] or '', '[^,]+') do
    call('SREM', K.queue_workers .. queue, key)
    call('SREM', K.queue_crew .. queue, key)
    if not f[3] then call('HSET', K.served, queue, (signed_off or f[2]) and 'stopped' or 'vanished') end
  end
  call('SREM', K.workers, key)
  call('ZREM', K.crew, name)
  call('DEL', key, key .. ':executions', K.policy .. name)
end

local function scheduler_is_running()
  return call('ZCOUNT', K.schedulers, now_text, '+inf') > 0
end

-- While no scheduler runs, one worker at a time does its chores.
local function chores_are_free_for(name)
  if scheduler_is_running() then return false end
  local f = call('HMGET', K.settings, 'stand_in', 'stand_in_until')
  return f[1] == name or whole(f[2]) <= now
end
