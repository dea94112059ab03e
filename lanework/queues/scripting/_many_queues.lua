-- Reads many queues in few commands.
-- Invariant: nothing here writes. Callers pass long lists through `slices`, since `unpack` takes only so many values.
-- include scripting/_base

local function known_queues()
  local names = {}
  for i, key in ipairs(call('SMEMBERS', K.queues)) do names[i] = string.sub(key, #(K.queue) + 1) end
  return names
end

local function slices(list, size)
  local parts = {}
  for first = 1, #list, size do parts[#parts + 1] = {unpack(list, first, math.min(first + size - 1, #list))} end
  return parts
end

-- The field `prefix .. queue` of a hash, for each of these queues.
local function fields_of(key, prefix, queues)
  local fields = {}
  for i, queue in ipairs(queues) do fields[i] = prefix .. queue end
  return call('HMGET', key, unpack(fields))
end

-- Whether any of these queues has a job that waits, runs or is a dead letter.
local function has_unended_jobs(...)
  local keys = {}
  for _, prefix in ipairs({K.queue, K.deferred, K.scheduled, K.wip, K.failed}) do
    for _, queue in ipairs({...}) do keys[#keys + 1] = prefix .. queue end
  end
  return call('EXISTS', unpack(keys)) > 0
end
