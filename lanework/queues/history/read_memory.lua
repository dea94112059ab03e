#!lua flags=no-writes
-- Estimates what Lanework's data takes, from counters and a few samples.
-- Input: none.
-- Output: a list with the bytes of waiting jobs, of dead letters, of the history, of kept results, and of
--   idempotency records, receipts and signals, and then the number of jobs that are parked for want of memory.
-- Errors: none.
-- include history/_history

local MOST_QUEUES, LISTS_SAMPLED, SAMPLES = 1000, 10, 8

local function size_of(id)
  local job = load(id)
  if not job then return 0 end
  return job_bytes(job, call('HSTRLEN', job.key, 'data') + uint(get_metadata(job, 'extra_bytes')))
end

local function sample_of(list)
  if not list.is_ready then return call('ZRANDMEMBER', list.key, SAMPLES) end
  local ids = {}
  for i = 1, SAMPLES do ids[i] = call('LINDEX', list.key, floor(list.length * (i - 0.5) / SAMPLES)) end
  return ids
end

-- Only the longest lists are sampled, and the others are taken to be like the last of those.
local function bytes_in(lists)
  table.sort(lists, function(a, b) return a.length > b.length end)
  local total, mean = 0, 0
  for rank, list in ipairs(lists) do
    if rank <= LISTS_SAMPLED then
      local ids = sample_of(list)
      mean = 0
      for _, id in ipairs(ids) do mean = mean + size_of(id) / #ids end
    end
    total = total + mean * list.length
  end
  return total
end

local function add_list(lists, key, is_ready)
  local length = try(is_ready and 'LLEN' or 'ZCARD', key)
  if type(length) == 'number' and length > 0 then
    lists[#lists + 1] = {key = key, is_ready = is_ready, length = length}
  end
end

local waiting, dead, queues = {}, {}, call('SRANDMEMBER', K.queues, MOST_QUEUES)
for _, key in ipairs(queues) do
  local queue = string.sub(key, #(K.queue) + 1)
  add_list(waiting, K.queue .. queue, true)
  add_list(waiting, K.deferred .. queue)
  add_list(waiting, K.scheduled .. queue)
  add_list(dead, K.failed .. queue)
end
local scale = call('SCARD', K.queues) / math.max(#queues, 1)

local records, buckets = call('ZCARD', K.idempotency_expiry) * 410, call('ZRANDMEMBER', K.records, SAMPLES)
for _, bucket in ipairs(buckets) do
  records = records + call('HLEN', K.record_bucket .. bucket) * 50 * call('ZCARD', K.records) / #buckets
end

local parked = 0
for _, group in ipairs(call('LRANGE', K.waiters .. 'memory', 0, 999)) do
  parked = parked + call('LLEN', K.parked .. group)
end

local sizes = call('HMGET', K.settings, 'history_bytes', 'kept_bytes', 'signal_bytes')
records = records + uint(sizes[3])
return {bytes_in(waiting) * scale, bytes_in(dead) * scale, uint(sizes[1]), uint(sizes[2]), records, parked}
