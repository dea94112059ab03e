-- Finished and canceled jobs are kept for a time, within a budget of bytes. Those that end in one call
-- share an entry of K.history: '<bytes>\n<phase>\n<queue>\n<ids>', scored by when they expire.
-- include job

local DEFAULT_BUDGET = 128 * 1024 * 1024
local SEARCHED = {'subject', 'correlation_id', 'idempotency_key'}

local function registry(phase, queue)
  return phase == 'finished' and K.finished .. queue or K.canceled .. queue
end

local chunks, remembered = {}, 0

local function remember(job, milliseconds, bytes)
  local name = job.phase .. '\n' .. job.queue
  chunks[milliseconds] = chunks[milliseconds] or {}
  local chunk = chunks[milliseconds][name]
  if not chunk then
    chunk = {bytes = 120, registry = registry(job.phase, job.queue)}
    chunk.score = format('%d', (now + milliseconds) / 1000 + 1)
    chunks[milliseconds][name] = chunk
  end
  chunk[#chunk + 1] = job.id
  -- Redis needs about 600 bytes for a small job, and twice that once any field passes 64 bytes.
  chunk.bytes = chunk.bytes + 600 + bytes + ((bytes > 64 or job.more) and 800 or 0) + (job.lane and 150 or 0)
  remembered = remembered + 1
  batch('ZADD', chunk.registry, chunk.score, job.id)
  index(job, 'lane', job.lane)
end

local function forget(id, phase)
  local key = K.job .. id
  local f = redis.pcall('HMGET', key, 'phase', 'status', 'lane', 'more')
  -- Stock RQ lets a producer use an id again, and that job must stay.
  if f[1] ~= phase or f[2] ~= phase then return end
  if f[3] then batch('ZREM', K.search, search_entry('lane', f[3], id)) end
  if not f[4] then return call('DEL', key) end
  for i, value in ipairs(call('HMGET', key, unpack(SEARCHED))) do
    if value then batch('ZREM', K.search, search_entry(SEARCHED[i], value, id)) end
  end
  call('UNLINK', key, K.attempts .. id, K.steps .. id, K.results .. id)
end

-- Forgets about `limit` jobs that have expired or are over the budget. Returns true if there are more.
local function trim_history(used, limit)
  local budget = tonumber(stored[3]) or DEFAULT_BUDGET
  while limit > 0 do
    local oldest = call('ZRANGE', K.history, 0, 0, 'WITHSCORES')
    if not oldest[1] or (used <= budget and tonumber(oldest[2]) > now) then return false end
    local bytes, phase, queue, ids = unpack(split(oldest[1]))
    for id in string.gmatch(ids, '[^ ]+') do
      forget(id, phase)
      batch('ZREM', registry(phase, queue), id)
      limit = limit - 1
    end
    call('ZREM', K.history, oldest[1])
    used = call('HINCRBY', K.settings, 'history_bytes', 0 - bytes)
  end
  return true
end

-- Any script that ends jobs calls this last. It trims more than it adds, so history cannot outrun it.
local function save_history()
  if remembered == 0 then return end
  local added = 0
  for milliseconds, named in pairs(chunks) do
    for name, chunk in pairs(named) do
      added = added + chunk.bytes
      call('ZADD', K.history, format('%d', now + milliseconds),
        format('%d', chunk.bytes) .. '\n' .. name .. '\n' .. table.concat(chunk, ' '))
    end
  end
  local used = call('HINCRBY', K.settings, 'history_bytes', format('%d', added))
  if used > (tonumber(stored[3]) or DEFAULT_BUDGET) then trim_history(used, remembered + 16) end
  chunks, remembered = {}, 0
end
