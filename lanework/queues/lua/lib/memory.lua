-- How full Redis is. As it fills, the history yields first, and then outside producers are refused. What is
-- left is for running jobs, which must be able to enqueue in order to finish and free memory.
-- include base

local HISTORY_YIELDS_AT = 0.8
local REFUSED_AT = {outside = 0.9, bulk = 0.95}
-- Memory is taken to grow by less than this in a millisecond. INFO takes longer than an enqueue does.
local FASTEST_GROWTH, LONGEST_TRUST = 1024 * 1024, 1000

-- Returns the bytes in use and maxmemory. Returns nothing where there is no known limit, or where Redis makes
-- its own room: one that also holds a cache is always full, and evicts that.
local function memory_use()
  local info = redis.pcall('INFO', 'memory')
  local most = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)'))
  if not most or most == 0 then return end
  local evicts = not string.find(info, '\nmaxmemory_policy:noeviction', 1, true)
  if evicts and string.find(call('INFO', 'keyspace'), 'expires=[1-9]') then return end
  return whole(string.match(info, '\nused_memory:(%d+)')) - whole(string.match(info, '\nmem_not_counted_for_evict:(%d+)')), most
end

-- Who enqueues in this call: 'outside', or a running job with its 'bulk' or a 'follow-up'.
local producer_kind = 'outside'

-- Fails the script as a full Redis would, so call it before the first write. `roomy_until` is that field of
-- K.settings, if the caller has read it.
local function require_memory(roomy_until)
  local share = REFUSED_AT[producer_kind]
  if roomy_until == nil then roomy_until = call('HGET', K.settings, 'roomy_until') end
  local trusted = whole(roomy_until) - now
  if not share or trusted > 0 and trusted <= LONGEST_TRUST then return end
  local used, most = memory_use()
  if used and used >= most * share then
    error(redis.error_reply('OOM Redis is near its maxmemory, and the rest is kept for running jobs.'))
  end
  trusted = used and math.min(floor((most * REFUSED_AT.outside - used) / FASTEST_GROWTH), LONGEST_TRUST) or LONGEST_TRUST
  if trusted > 0 then call('HSET', K.settings, 'roomy_until', format('%d', now + trusted)) end
end
