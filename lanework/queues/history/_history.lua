-- Keeps finished and canceled jobs for a time, within a budget of bytes. Those that end alike in one call share
-- an entry of K.history: '<bytes>\n<phase>\n<queue>\n<ids>\n<when they ended>', scored by their expiry.
-- A last line 'plain' says that they have nothing but their hashes, which can be deleted without being read.
-- K.history_by_age has each entry again, by its end, under 'results' or, for jobs that have none, 'bare'.
-- Invariants:
--   A script that calls `add_to_history` also calls `save_history`, which writes the entries.
--   'history_bytes' in K.settings is the sum of the entries' bytes.
--   A job with a reader is not deleted. It leaves the history for K.kept, which history/_retention.lua looks after.
-- include jobs/_record
-- include history/_tracebacks
-- include history/_readers
-- include history/_collecting
-- include history/_memory
-- hot: rq_registry_key job_bytes add_to_history forget_related delete_job note_forgotten drop_entry evict save_history

local DEFAULT_BUDGET = 128 * 1024 * 1024
-- Jobs with no result go first, but they keep this much of the history, or they would vanish as they finish.
local BARE_SHARE = 0.1
-- However full Redis is, the last few jobs stay. Otherwise nobody could see how a job had just ended.
local LEAST_HISTORY = 64 * 1024
local SEARCHED = {'subject', 'correlation_id', 'idempotency_key'}

-- A worker stores no budget if it has the default and Redis hides its limit.
local function default_budget()
  local limit = uint(call('HGET', K.settings, 'learned_limit'))
  return limit > 0 and math.min(limit / 4, DEFAULT_BUDGET) or DEFAULT_BUDGET
end

local function rq_registry_key(phase, queue)
  return phase == 'finished' and K.finished .. queue or K.canceled .. queue
end

-- Redis needs about 600 bytes for a small job, and twice that once any field passes 64 bytes.
local function job_bytes(job, bytes)
  local is_large = bytes > 64
  -- The bytes of a job with only common metadata count each of its large fields, and its steps too.
  if job.has_metadata and (is_large or job.has_metadata ~= COMMON) or job.has_shrunk then
    is_large = try('OBJECT', 'ENCODING', job.key) ~= 'listpack'
  end
  return (is_large and 1200 or 600) + floor(bytes * 1.1) + (job.has_metadata and 200 or 0) + (job.lane and 150 or 0)
end

local function result_bytes(id)
  return uint(try('HSTRLEN', K.job .. id, 'result'))
end

-- The entries that this call will write, the one that it added to last, and how many jobs they have.
local new_entries, new_entry, remembered = {}, {}, 0
-- Whether a job that ended in this call is kept for another job.
local any_kept = false

-- Puts a job that has just ended into the history, for this long.
local function add_to_history(job, milliseconds, bytes, has_result)
  local kind = has_result and 'results' or 'bare'
  if new_entry.ttl ~= milliseconds or new_entry.kind ~= kind
    or new_entry.queue ~= job.queue or new_entry.phase ~= job.phase then
    local name = job.phase .. '\n' .. job.queue
    local same = name .. '\n' .. format('%d', milliseconds) .. kind
    new_entry = new_entries[same] or {
      name = name, ttl = milliseconds, queue = job.queue, phase = job.phase, kind = kind, bytes = 400, plain = true,
      registry = rq_registry_key(job.phase, job.queue), score = format('%d', (now + milliseconds) / 1000 + 1),
    }
    new_entries[same] = new_entry
  end
  new_entry[#new_entry + 1] = job.id
  new_entry.bytes = new_entry.bytes + job_bytes(job, bytes)
  if job.has_metadata or job.lane then new_entry.plain = false end
  remembered = remembered + 1
  buffer('ZADD', new_entry.registry, new_entry.score, job.id)
  if job.lane then index(job, 'lane', job.lane) end
end

-- Deletes what a job has outside its hash.
local function forget_related(id, lane, has_metadata)
  if lane then buffer('ZREM', K.search, search_entry('lane', lane, id)) end
  if not has_metadata then return end
  for i, value in ipairs(call('HMGET', K.job .. id, unpack(SEARCHED))) do
    if value then buffer('ZREM', K.search, search_entry(SEARCHED[i], value, id)) end
  end
  forget_attempts(id)
  call('UNLINK', K.steps .. id, K.results .. id)
end

-- Deletes a job that ended in this phase, and all that belongs to it.
local function delete_job(id, phase)
  local key = K.job .. id
  local f = try('HMGET', key, 'phase', 'status', 'lane', 'more', 'adopted')
  -- RQ lets a producer use an id again, and that job must stay.
  if f[1] ~= phase or f[2] ~= phase or f[5] and f[5] ~= (call('HGET', key, 'created_at') or '') then return end
  forget_related(id, f[3], f[4])
  call(f[4] and 'UNLINK' or 'DEL', key)
end

-- A repeated enqueue, and a caller whose job is missing, need to know which jobs may have left no trace.
local function note_forgotten(ended)
  if ended > uint(call('HGET', K.settings, 'forgotten')) then
    call('HSET', K.settings, 'forgotten', format('%d', ended))
  end
end

-- Adds an entry to K.kept, as history/_retention.lua describes it.
local function keep_for_readers(id, phase, queue, ended, bytes)
  -- The result of an erased job has an entry of its own.
  local is_counted = phase ~= 'result' and try('HEXISTS', K.job .. id, 'erased') == 1
  local result = is_counted and 0 or result_bytes(id)
  call('ZADD', K.kept, now_text, table.concat({bytes, phase, queue, id, ended, now_text, result}, '\n'))
  add(K.settings, 'kept_bytes', bytes)
  add(K.settings, 'kept_result_bytes', result)
end

-- Takes one entry out of the history. Returns the work that this was, counted in jobs, and the bytes it freed.
local function drop_entry(entry)
  local expiry = call('ZSCORE', K.history, entry)
  local bytes, phase, queue, ids, ended, plain = unpack(split(entry))
  bytes = uint(bytes)
  if call('ZREM', K.history_by_age .. 'bare', entry) == 1 then
    add(K.settings, 'bare_bytes', 0 - bytes)
  else
    call('ZREM', K.history_by_age .. 'results', entry)
  end
  if not expiry then return 1, 0 end

  local listed_in, listed, readers = rq_registry_key(phase, queue or ''), {}, {}
  for id in string.gmatch(ids or '', '[^ ]+') do listed[#listed + 1], readers[#listed + 1] = id, K.readers .. id end
  local any_read = listed[1] and call('EXISTS', unpack(readers)) > 0
  -- A job that is no longer listed as it was may have been deleted, and its id used again.
  local scores = plain == 'plain' and listed[1] and call('ZMSCORE', listed_in, unpack(listed)) or {}
  local score, work = format('%d', expiry / 1000 + 1), #listed
  for i, id in ipairs(listed) do
    local read, looked_at = false, 0
    if any_read then read, looked_at = is_read(id) end
    work = work + looked_at
    if read then
      keep_for_readers(id, phase, queue, ended or '', floor(bytes / #listed))
    else
      -- RQ's client may have enqueued it again, which gives it a field that a plain job lacks.
      local key = K.job .. id
      local is_plain = scores[i] == score and try('HEXISTS', key, 'enqueued_at') == 0
      if is_plain then call('DEL', key) else delete_job(id, phase) end
      buffer('ZREM', listed_in, id)
    end
  end
  note_forgotten(uint(ended))
  call('ZREM', K.history, entry)
  add(K.settings, 'history_bytes', 0 - bytes)
  return math.max(work, 1), bytes
end

-- The sizes to which a history of `bytes` must shrink for want of memory: first for jobs that nobody is about
-- to collect, then for all. The last 2% of maxmemory goes only for a refused enqueue.
local function room_for_history(bytes, budget)
  local used, most = memory_use()
  if not used then return budget, budget + math.min(DEFAULT_BUDGET, (most or math.huge) / 4) end
  local all, reserve, least = bytes + most - used, reserve_of(most), math.max(most / 50, LEAST_HISTORY)
  return math.max(all - 2 * reserve, least), math.max(all - 1.1 * reserve, least)
end

-- Such an entry need not be spared, since its jobs only move to K.kept.
local function all_have_readers(entry)
  for id in string.gmatch(split(entry)[4] or '', '[^ ]+') do
    if call('EXISTS', K.readers .. id) == 0 then return false end
  end
  return true
end

-- Drops the oldest entries until `used` bytes are down to `target`, but no more than about `limit` jobs.
-- Entries that may yet be collected are spared while `used` is within `room`, which is worked out if it is not given.
-- `fresh` is the set of entries that this call wrote, which stay. `fresh.bare` is the bytes of the bare ones.
-- Returns true if more must go.
local function evict(used, target, limit, fresh, room)
  local collectable = used > target and collectable_from()
  local function oldest(kind, spares)
    local first = call('ZRANGE', K.history_by_age .. kind, '0', '0', 'WITHSCORES')
    if not first[1] or fresh[first[1]] then return nil end
    if not spares or tonumber(first[2]) < collectable[kind] or all_have_readers(first[1]) then return first[1] end
  end
  local function choose(spares)
    local bare_bytes = uint(call('HGET', K.settings, 'bare_bytes')) - fresh.bare
    return bare_bytes > target * BARE_SHARE and oldest('bare', spares) or oldest('results', spares)
  end
  while used > target do
    if limit <= 0 then return true end
    local entry = choose(true)
    if not entry then
      room = room or select(2, room_for_history(used, target))
      entry = used > room and (choose(false) or oldest('bare', false))
    end
    if not entry then return false end
    local work, bytes = drop_entry(entry)
    limit, used = limit - work, used - bytes
  end
  return false
end

-- A script that ends jobs calls this last. It can evict more than it adds, so the history cannot outgrow its budget.
local function save_history()
  if remembered == 0 then return end
  local added, fresh = 0, {bare = 0}
  for _, each in pairs(new_entries) do
    local entry = format('%d', each.bytes) .. '\n' .. each.name .. '\n' .. table.concat(each, ' ') .. '\n' .. now_text
      .. (each.plain and '\nplain' or '')
    call('ZADD', K.history, format('%d', now + each.ttl), entry)
    call('ZADD', K.history_by_age .. each.kind, now_text, entry)
    added, fresh[entry] = added + each.bytes, true
    if each.kind == 'bare' then fresh.bare = fresh.bare + each.bytes end
  end
  if fresh.bare > 0 then add(K.settings, 'bare_bytes', fresh.bare) end
  local used, target = add(K.settings, 'history_bytes', added) - added, tonumber(stored[3]) or default_budget()
  -- Claims go by the size of K.kept, so that must not wait for maintenance while Redis fills.
  local room, room_for_all
  if any_kept then room, room_for_all = room_for_history(used, target) end
  if room and room < target then target = room end
  if used > target then evict(used, target, remembered + 16, fresh, room_for_all) end
  new_entries, new_entry, remembered = {}, {}, 0
end
