-- A job whose task nobody knows yet has no known lane, so it waits outside them all, in K.deferred.
-- Jobs that wait for the same reason form a chain, and later ones like them join it, so none overtakes.
-- K.settings has each chain's last job, and each job names the one that it is `behind`.
-- include imports/_rq_hashes

local function chain_field(job, chain) return 'chain:' .. job.queue .. '\n' .. chain end

local function waits_in(chain, id)
  local f = id and redis.pcall('HMGET', K.job .. id, 'chain', 'status', 'phase') or {}
  return f[1] == chain and f[2] == 'deferred' and not f[3]
end

-- The chain in which an earlier job still waits, if there is one. A job that is in a chain keeps its place.
local function chain_ahead(job, chains)
  local f = call('HMGET', job.key, 'chain', 'behind')
  if f[1] then return waits_in(f[1], f[2]) and f[1] end
  for _, chain in ipairs(chains) do
    if waits_in(chain, call('HGET', K.settings, chain_field(job, chain))) then return chain end
  end
end

local function leave_chain(job)
  local chain = call('HGET', job.key, 'chain')
  if not chain then return end
  call('HDEL', job.key, 'chain', 'behind')
  local field = chain_field(job, chain)
  if call('HGET', K.settings, field) == job.id then call('HDEL', K.settings, field) end
end

local function wait_for_task(job, chain)
  if call('HGET', job.key, 'chain') ~= (chain or false) then
    leave_chain(job)
    if chain then
      call('HSET', job.key, 'chain', chain, 'behind', call('HGET', K.settings, chain_field(job, chain)) or '')
      call('HSET', K.settings, chain_field(job, chain), job.id)
    end
  end
  flush()
  local registry = K.deferred .. job.queue
  if job.status ~= 'deferred' or not call('ZSCORE', registry, job.id) then
    local last = call('ZRANGE', registry, LAST_RQ_SCORE, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    call('ZADD', registry, format('%.5f', math.max(tonumber(last) or 0, now / 1000) + 0.00001), job.id)
    call('HSET', job.key, 'status', 'deferred')
  end
end
