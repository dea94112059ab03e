-- Decides when a job must not start, because Redis has no room to keep its result for the job that will read it.
-- limits/_parking.lua parks such a job at the limiter 'memory'.
-- Invariant: a result that another job will read is stored however full Redis is, and is never evicted. So the
-- only bound on such results is not to start their jobs.
-- include batches/_batches
-- include history/_history

-- Jobs begin to wait when free memory is down to this many times the reserve of history/_memory.lua. A batch is
-- known not to fit, so it stops early and leaves room for producers. The parents of a dependent may yet fit.
local FOR_BATCHES, FOR_PARENTS = 2, 1.3
-- What a kept job takes besides its result, and beyond what it took while it waited.
local KEPT_OVERHEAD = 400

-- What this call has found: the bytes that are `free`, those of the `reserve`, and `mean_if_too_large` of each batch.
local memory = {batch_means = {}}

local function is_down_to(reserves)
  if not memory.free then
    local used, most = memory_use()
    memory.free, memory.reserve = used and most - used or math.huge, used and reserve_of(most) or 0
  end
  return memory.free <= memory.reserve * reserves
end

-- The mean size of a batch's results, if Redis has no room for the rest of them. Otherwise false.
local function mean_if_too_large(id)
  if memory.batch_means[id] == nil then
    local f = call('HMGET', K.batch .. id, 'result_bytes', 'finished', 'state')
    local mean = uint(f[1]) / math.max(uint(f[2]), 1)
    memory.batch_means[id] = f[1] and is_under_way(f[3]) and is_down_to(FOR_BATCHES)
      and call('SCARD', K.batch .. id .. '/pending') * (mean + KEPT_OVERHEAD) > memory.free and mean
  end
  return memory.batch_means[id]
end

-- The mean size of kept results, if they are a cause of Redis being nearly full. Otherwise false.
local function mean_if_too_many()
  local bytes = uint(call('HGET', K.settings, 'kept_result_bytes'))
  return bytes > 0 and is_down_to(FOR_PARENTS) and bytes > memory.reserve / 2
    and bytes / math.max(call('ZCARD', K.kept), 1)
end

-- About how many bytes of results go when a job with this `reads` field has ended.
local function freed_by(reads)
  if reads == 'batch' then return math.huge end
  local parents, first = string.match(reads or '', '^(%d+) (.*)')
  return first and parents * result_bytes(first) / math.max(call('ZCARD', K.readers .. first), 1) or 0
end

-- If the job must wait for memory, a short name that it shares with the jobs that wait for the same reason.
local function why_no_room(job)
  if not has_rare_metadata(job) then return nil end
  local has_dependents, batch_ids, reads = unpack(call('HMGET', job.key, 'awaited', 'batches', 'reads'))
  -- Nothing here says how many jobs a batch of another shard has to go, so they are treated as parents are.
  local has_readers = has_dependents or KEYS[2] and string.find(batch_ids or '', '@%d+k')
  local reason, mean = 'after', has_readers and mean_if_too_many()
  for _, id in ipairs(words(batch_ids)) do
    if mean_if_too_large(id) then reason, mean = string.sub(redis.sha1hex(id), 1, 6), memory.batch_means[id] end
  end
  if not mean then return nil end
  if not reads or freed_by(reads) < mean / 2 then return reason end
  -- A job that frees about as much as it leaves must run, or a chain of jobs would stall halfway. It only
  -- waits for what the jobs before it have freed.
  if memory.free <= memory.reserve / 2 and call('HEXISTS', K.settings, 'reader_ended') == 1 then return 'reads' end
end
