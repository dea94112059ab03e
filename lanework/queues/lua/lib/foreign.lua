-- Reading and moving hashes that another program wrote. Any field may hold anything.
-- include job
-- include crew

local MOST_FIELD_BYTES = 8 * 1024 * 1024 + 65536
-- In K.deferred, jobs that are not adopted yet are scored in seconds, and all others in milliseconds.
local LAST_STOCK_SCORE = '100000000000'

-- The named fields that are not empty, and their size. One that is too long is named in `oversized`.
local function read_foreign(key, names)
  local fields, bytes, wanted = {}, 0, {}
  for _, name in ipairs(names) do
    if (name == 'data' or name == 'meta') and call('HSTRLEN', key, name) > MOST_FIELD_BYTES then
      fields.oversized = name
    else
      wanted[#wanted + 1] = name
    end
  end
  for i, value in ipairs(call('HMGET', key, unpack(wanted))) do
    if value and #value > MOST_FIELD_BYTES then
      fields.oversized = wanted[i]
    elseif value and value ~= '' then
      fields[wanted[i]], bytes = value, bytes + #value
    end
  end
  return fields, bytes
end

-- An old RQ app may share the Redis. `own` is a set of queues that count even while they have no worker.
local function is_served(queue, own)
  return (own[queue] or call('EXISTS', K.queue_crew .. queue) == 1) and not stock_worker(queue)
end

-- Puts a job where stock RQ would, for a worker to adopt.
local function offer(key, id, queue)
  call('HSET', key, 'status', 'queued', 'enqueued_at', timestamp())
  call('SADD', K.queues, K.queue .. queue)
  batch(call('HGET', key, 'enqueue_at_front') == '1' and 'LPUSH' or 'RPUSH', K.queue .. queue, id)
  ringing[queue] = true
end

-- RQ keeps times in whole seconds. Jobs that are due in the same one go in the order of their creation.
local function by_time(entries)
  local sorted = {}
  for i = 1, #entries, 2 do
    local created = redis.pcall('HGET', K.job .. entries[i], 'created_at')
    sorted[#sorted + 1] = {
      id = entries[i], due = tonumber(entries[i + 1]), created = type(created) == 'string' and created or '', rank = i,
    }
  end
  table.sort(sorted, function(a, b)
    if a.due ~= b.due then return a.due < b.due end
    if a.created ~= b.created then return a.created < b.created end
    return a.rank < b.rank
  end)
  return sorted
end
