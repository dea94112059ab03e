-- Finds out how full Redis is. As it fills, the history is evicted first, and then outside producers are refused.
-- Invariant: outside producers leave a reserve free. It is for running jobs, which must be able to enqueue in
-- order to finish and free memory.
-- include memory_limit/_limit
-- hot: require_memory

-- What outside producers must leave free: a tenth. A very small Redis needs more, since a worker that starts
-- costs it over a megabyte in scripts, buffers and statistics. memory_limit/limit.py has the same rule.
local function reserve_of(most)
  return math.max(most / 10, math.min(2.5 * 2 ^ 20, most / 4))
end

-- Returns the bytes in use and the limit, or nothing if there is no known limit. For a Redis that also holds a
-- cache, the bytes in use are nil. `info` is what `read_info` gives, if the caller has that.
local function memory_use(info)
  info = info or read_info()
  local most, source = limit_of(info)
  if not most or most == 0 then return end
  if holds_cache(info, source) then return nil, most end
  return info.used, most
end

-- Who enqueues in this call: 'outside', or a running job with its 'bulk' or a 'follow-up'. Jobs are 'promised' if
-- an earlier call has checked them, and other shards may have taken those that follow them.
local producer_kind = 'outside'

-- Fails the script if Redis is too full. Otherwise returns the milliseconds for which it will not be, going by the
-- fastest growth.
local function check_memory()
  local BYTES_A_MILLISECOND, TRUST_WHILE_EVICTION_IS_POSSIBLE, info = 2 ^ 20, 20, read_info()
  if not info.maxmemory then note_evictions(info) end
  local used, most = memory_use(info)
  if not used then
    return not (info.maxmemory or most) and may_evict_jobs(info) and TRUST_WHILE_EVICTION_IS_POSSIBLE or math.huge
  end
  if most - used <= reserve_of(most) / (producer_kind == 'bulk' and 2 or 1) then
    if not info.maxmemory then note_own_refusal() end
    error(redis.error_reply('OOM Redis is near its maxmemory, and the rest is kept for running jobs.'))
  end
  return floor((most - used - reserve_of(most)) / BYTES_A_MILLISECOND)
end

-- Fails the script as a full Redis would, so call it before the first write. `roomy_until` is that field of
-- K.settings, if the caller has read it. INFO takes longer than an enqueue, so its answer is trusted for a time.
local function require_memory(roomy_until)
  local LONGEST_TRUST = 1000
  if roomy_until == nil then roomy_until = call('HGET', K.settings, 'roomy_until') end
  local trusted = uint(roomy_until) - now
  if producer_kind == 'follow-up' or trusted > 0 and trusted <= LONGEST_TRUST then return end
  if producer_kind == 'promised' then return end
  trusted = math.min(check_memory(), LONGEST_TRUST)
  if trusted > 0 then call('HSET', K.settings, 'roomy_until', format('%d', now + trusted)) end
end

-- Whether there is room for what only helps an operator. One call asks once.
local spare_memory
local function has_spare_memory()
  if spare_memory == nil then
    local used, most = memory_use()
    spare_memory = not used or most - used > 1.5 * reserve_of(most)
  end
  return spare_memory
end
