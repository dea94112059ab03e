-- Finished and canceled jobs are kept for a time, within a budget of bytes. Those that end in one call
-- share an entry of K.history: '<bytes>\n<phase>\n<queue>\n<ids>\n<when they ended>', scored by their expiry.
-- A last line 'plain' says that they have nothing but their hashes, which can go unread.
-- include record
-- include tracebacks

local DEFAULT_BUDGET = 128 * 1024 * 1024
local SEARCHED = {'subject', 'correlation_id', 'idempotency_key'}

local function registry(phase, queue)
  return phase == 'finished' and K.finished .. queue or K.canceled .. queue
end

local chunks, chunk, remembered = {}, {}, 0

local function remember(job, milliseconds, bytes)
  if chunk.keep ~= milliseconds or chunk.queue ~= job.queue or chunk.phase ~= job.phase then
    local name = job.phase .. '\n' .. job.queue
    local same = name .. '\n' .. format('%d', milliseconds)
    chunk = chunks[same] or {
      name = name, keep = milliseconds, queue = job.queue, phase = job.phase, bytes = 250, plain = true,
      registry = registry(job.phase, job.queue), score = format('%d', (now + milliseconds) / 1000 + 1),
    }
    chunks[same] = chunk
  end
  chunk[#chunk + 1] = job.id
  -- Redis needs about 600 bytes for a small job, and twice that once any field passes 64 bytes.
  chunk.bytes = chunk.bytes + 600 + bytes + ((bytes > 64 or job.more) and 800 or 0) + (job.lane and 150 or 0)
  if job.more or job.lane then chunk.plain = false end
  remembered = remembered + 1
  batch('ZADD', chunk.registry, chunk.score, job.id)
  if job.lane then index(job, 'lane', job.lane) end
end

local function forget(id, phase)
  local key = K.job .. id
  local f = redis.pcall('HMGET', key, 'phase', 'status', 'lane', 'more', 'adopted')
  -- Stock RQ lets a producer use an id again, and that job must stay.
  if f[1] ~= phase or f[2] ~= phase or f[5] and f[5] ~= (call('HGET', key, 'created_at') or '') then return end
  if f[3] then batch('ZREM', K.search, search_entry('lane', f[3], id)) end
  if not f[4] then return call('DEL', key) end
  for i, value in ipairs(call('HMGET', key, unpack(SEARCHED))) do
    if value then batch('ZREM', K.search, search_entry(SEARCHED[i], value, id)) end
  end
  forget_attempts(id)
  call('UNLINK', key, K.steps .. id, K.results .. id)
end

-- Forgets about `limit` jobs that have expired or are over the budget. Returns true if there are more.
local function trim_history(used, limit)
  local budget = tonumber(stored[3]) or DEFAULT_BUDGET
  while limit > 0 do
    local oldest = call('ZRANGE', K.history, 0, 0, 'WITHSCORES')
    if not oldest[1] or (used <= budget and tonumber(oldest[2]) > now) then return false end
    local bytes, phase, queue, ids, ended, plain = unpack(split(oldest[1]))
    -- enqueue.lua needs to know which jobs may have run without leaving a trace.
    if whole(ended) > whole(call('HGET', K.settings, 'forgotten')) then call('HSET', K.settings, 'forgotten', ended) end
    local listed_in, listed = registry(phase, queue or ''), {}
    for id in string.gmatch(ids or '', '[^ ]+') do listed[#listed + 1] = id end
    -- A job that is no longer listed as it was may have been deleted, and its id used again.
    local scores = plain == 'plain' and listed[1] and call('ZMSCORE', listed_in, unpack(listed)) or {}
    local score = format('%d', oldest[2] / 1000 + 1)
    for i, id in ipairs(listed) do
      if scores[i] == score then call('DEL', K.job .. id) else forget(id, phase) end
      batch('ZREM', listed_in, id)
      limit = limit - 1
    end
    call('ZREM', K.history, oldest[1])
    used = add(K.settings, 'history_bytes', 0 - whole(bytes))
  end
  return true
end

-- Any script that ends jobs calls this last. It trims more than it adds, so history cannot outrun it.
local function save_history()
  if remembered == 0 then return end
  local added = 0
  for _, each in pairs(chunks) do
    added = added + each.bytes
    call('ZADD', K.history, format('%d', now + each.keep),
      format('%d', each.bytes) .. '\n' .. each.name .. '\n' .. table.concat(each, ' ') .. '\n' .. now_text
        .. (each.plain and '\nplain' or ''))
  end
  local used = add(K.settings, 'history_bytes', added)
  if used > (tonumber(stored[3]) or DEFAULT_BUDGET) then trim_history(used, remembered + 16) end
  chunks, chunk, remembered = {}, {}, 0
end
