-- The upkeep of the history: what has expired, what is over the budget, and what a full Redis needs back.
-- K.kept has the jobs that only their readers still keep, by when to look at them again. Each is
-- '<bytes>\n<phase>\n<queue>\n<id>\n<when it ended>\n<since when it is kept>'. They are outside the budget.
-- include history
-- include memory

-- However full Redis is, the last few jobs stay. Otherwise nobody could see how a job had just ended.
local LEAST_HISTORY = 64 * 1024

-- Looks at about `limit` kept jobs that are due. Returns true if there are more.
local function review_kept(limit)
  for _, entry in ipairs(call('ZRANGE', K.kept, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, limit)) do
    local bytes, phase, queue, id, ended, since = unpack(split(entry))
    local read, looked_at = is_read(id or '')
    if read then
      -- A tenth of the time so far, from a second to a minute, and longer where there are very many.
      local pause = math.max(math.min((now - whole(since)) / 10, 60000), 1000, 2 * call('ZCARD', K.kept))
      call('ZADD', K.kept, format('%d', now + (looked_at == READERS_AT_ONCE and 0 or pause)), entry)
    else
      forget(id or '', phase)
      batch('ZREM', registry(phase, queue or ''), id or '')
      note_forgotten(whole(ended))
      call('ZREM', K.kept, entry)
      add(K.settings, 'kept_bytes', 0 - whole(bytes))
    end
    limit = limit - math.max(looked_at, 1)
    if limit <= 0 or looked_at == READERS_AT_ONCE then return true end
  end
  return false
end

local function expire_history(limit)
  while limit > 0 do
    local entry = call('ZRANGE', K.history, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not entry then return false end
    limit = limit - drop_entry(entry)
  end
  return true
end

local function kind_of_entry(ids)
  for id in string.gmatch(ids, '[^ ]+') do
    if redis.pcall('HEXISTS', K.job .. id, 'result') == 1 then return 'results' end
  end
  return 'bare'
end

-- Format 1 listed entries by expiry alone. Lists a slice of those by age, and returns true if more are left.
local function list_by_age()
  local bare, results = K.history_by_age .. 'bare', K.history_by_age .. 'results'
  local entries, listed = call('ZCARD', K.history), call('ZCARD', bare) + call('ZCARD', results)
  if entries == 0 and listed > 0 then
    call('UNLINK', bare, results)
    call('HDEL', K.settings, 'bare_bytes')
  end
  if entries <= listed then return false end
  local cursor = string.match(call('HGET', K.settings, 'sweep:history') or '', '^%d+$') or '0'
  local page = call('ZSCAN', K.history, cursor, 'COUNT', 20)
  for i = 1, #page[2], 2 do
    local entry = page[2][i]
    if not (call('ZSCORE', bare, entry) or call('ZSCORE', results, entry)) then
      local bytes, _, _, ids, ended = unpack(split(entry))
      local kind = kind_of_entry(ids or '')
      call('ZADD', K.history_by_age .. kind, format('%d', whole(ended)), entry)
      if kind == 'bare' then add(K.settings, 'bare_bytes', whole(bytes)) end
      listed = listed + 1
    end
  end
  if entries <= listed then call('HDEL', K.settings, 'sweep:history') else call('HSET', K.settings, 'sweep:history', page[1]) end
  return true
end

-- The budget, or as much less as leaves twice the reserve free. The last 2% of maxmemory goes only for a
-- refused enqueue.
local function history_target(history_bytes)
  local budget, used, most = tonumber(stored[3]) or DEFAULT_BUDGET
  if history_bytes > 0 then used, most = memory_use() end
  if not used then return budget end
  local excess = used - (most - 2 * reserve_of(most))
  return math.min(budget, math.max(history_bytes - excess, most / 50, LEAST_HISTORY))
end

-- Forgets about `limit` jobs that are due to go. `used` is the history's size. Returns true if there are more.
local function trim_history(used, limit)
  if list_by_age() or expire_history(limit) then return true end
  used = math.min(used, whole(call('HGET', K.settings, 'history_bytes')))
  return evict(used, history_target(used), limit, {bare = 0}) or review_kept(limit)
end
