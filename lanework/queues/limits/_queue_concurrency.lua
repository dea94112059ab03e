-- A queue's concurrency. Workers of two releases may declare different ones.
-- Invariant: K.concurrency has the number that the queue's highest-ranked worker declared (limits/_settings.lua).
-- A queue without a concurrency has no key, so that a claim on it reads nothing.
-- include scripting/_base

-- RQ's tools read every field of a worker as text, so this is no msgpack.
local function declare_concurrency(worker_key, by_queue)
  if next(by_queue) then
    call('HSET', worker_key, 'concurrency', cjson.encode(by_queue))
  else
    call('HDEL', worker_key, 'concurrency')
  end
end

-- `workers` is in order of rank, with the highest last.
local function concurrency_in_force(workers)
  local records, undecided, in_force = {}, {}, {}
  for i, worker in ipairs(workers) do
    local f = call('HMGET', K.worker .. worker.name, 'queues', 'concurrency')
    local _, declared = pcall(cjson.decode, f[2] or '{}')
    records[i] = {queues = f[1] or '', declared = type(declared) == 'table' and declared or {}}
    for queue in pairs(records[i].declared) do undecided[queue] = true end
  end
  for i = #records, 1, -1 do
    if not next(undecided) then break end
    for queue in string.gmatch(records[i].queues, '[^,]+') do
      local most = undecided[queue] and uint(records[i].declared[queue]) or 0
      if most > 0 then in_force[queue] = most end
      undecided[queue] = nil
    end
  end
  return in_force
end

local function enforce_concurrency(workers)
  local in_force, names = concurrency_in_force(workers), {}
  for queue in string.gmatch(call('HGET', K.settings, 'limited_queues') or '', '[^,]+') do
    if not in_force[queue] then call('DEL', K.concurrency .. queue) end
  end
  for queue, most in pairs(in_force) do
    call('SET', K.concurrency .. queue, format('%d', most))
    names[#names + 1] = queue
  end
  if names[1] then
    call('HSET', K.settings, 'limited_queues', table.concat(names, ','))
  else
    call('HDEL', K.settings, 'limited_queues')
  end
end
