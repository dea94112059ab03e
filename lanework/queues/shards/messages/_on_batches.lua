-- Acts on what a batch's jobs and its callback tell it. Each function is given the sender's address first.
-- Invariant: a job that joins a canceled batch is canceled, and so is any callback but the first to be heard of.
-- include claims/_endings

local WITH_ITS_BATCH = 'canceled with its batch'

local function on_callback(from, batch, id, task)
  local key = K.batch .. batch
  local state = call('HGET', key, 'state')
  if not state or state == 'canceled' then return send(from, 'cancel', id, WITH_ITS_BATCH) end
  if call('HSETNX', key, 'callback', id .. '@' .. from) == 0 then
    return send(from, 'cancel', id, 'canceled because its batch has another callback')
  end
  call('HSET', key, 'callback_task', task)
  if state == 'complete' then send(from, 'parent ended', id, '/' .. batch, '') end
end

local function on_join(from, batch, id, part)
  local key = K.batch .. batch
  local state = call('HGET', key, 'state')
  if state ~= 'canceled' and not is_under_way(state) then return end
  if call('SADD', key .. part, id .. '@' .. from) == 1 then add(key, 'total', 1) end
  if state == 'canceled' then send(from, 'cancel', id, WITH_ITS_BATCH) end
end

local function on_list(from, batch, id, place)
  local key = K.batch .. batch
  local state, was_read = unpack(call('HMGET', key, 'state', 'is_read'))
  if state then call('ZADD', key .. '/jobs', 'NX', format('%d', place), id .. '@' .. from) end
  if state and not was_read then return read_on({key = key}, from) end
  send(from, 'reader ended', '/' .. batch, false)
end

local function on_move(from, batch, id, source, target)
  move_in_batch(batch, id .. '@' .. from, source, target)
end

local function on_leave(from, batch, id, outcome)
  leave_batch(batch, id .. '@' .. from, outcome)
end

-- `proposed` is the handler's id, unless the batch has had its handler already.
local function on_died(from, batch, id, proposed, death)
  local key = K.batch .. batch
  local handler = handler_in(key, 'on_failure')
  if not handler then return end
  handler.batch = batch
  for i, parent in ipairs(death.outputs) do
    if not split_reference(parent) then death.outputs[i] = parent .. '@' .. from .. 'd' end
  end
  if call('HSETNX', key, 'handler', proposed) == 1 then return enqueue_handler(death, handler, proposed) end
  send(from, 'handled', id, proposed, call('HGET', key, 'handler'))
end

local function on_handled(_, id, proposed, handler)
  if try('HGET', K.job .. id, 'handled') == proposed then call('HSET', K.job .. id, 'handled', handler) end
end
