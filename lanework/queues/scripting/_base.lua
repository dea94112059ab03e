-- What every script starts with: the key prefix, the format check, Redis's clock and buffered writes.
-- Invariants: `now` is one moment for the whole call. A script that buffers a write calls `done` or `flush`.
-- Besides the errors in its header, any script can fail with NEWERFORMAT or SHARDS, and one that writes with
-- OLDERFORMAT.
-- hot: stamp_format timestamp add unpacked split buffer reverse_buffer flush counts_of done
local P = KEYS[1]
local try, type, floor, format = redis.pcall, type, math.floor, string.format
-- include scripting/_damage

local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then return recover(reply, ...) end
  return reply
end

local stored = call('HMGET', K.settings, 'format', 'clock', 'history_budget', 'shards')
local stored_format = tonumber(stored[1]) or FORMAT_VERSION
if stored_format > FORMAT_VERSION then return redis.error_reply('NEWERFORMAT ' .. stored[1]) end
-- A caller that knows of several shards gives their number in a second key. The next line refuses any other caller.
-- shards: check

local function stamp_format()
  if not stored[1] then call('HSET', K.settings, 'format', FORMAT_VERSION) end
end

-- An unsigned integer, such as a count or a time, from a field that another tool may have corrupted. Garbage is 0.
local function uint(text)
  local value = tonumber(text)
  return value and value >= 0 and value < 1e15 and floor(value) or 0
end

-- Milliseconds. Only the test fixture sets `clock`, to move time forward.
local time = call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000) + (stored[2] and uint(stored[2]) or 0)
local now_text = format('%d', now)

-- Format 2 reads all of format 1 where it lies. But a worker of format 1 that met the higher number would drop
-- its running jobs, so the number is raised only once none is left.
local is_older_format = stored_format < FORMAT_VERSION

local function raise_format()
  if call('ZCOUNT', K.heartbeats, now_text, '+inf') > 0 then error(redis.error_reply('OLDERFORMAT ' .. stored[1])) end
  call('HSET', K.settings, 'format', FORMAT_VERSION)
  is_older_format = false
end
-- format: raise

-- The same moment as RQ writes it. Redis's Lua has no calendar. Years start in March, so leap days come last.
local cached_timestamp
local function timestamp()
  if cached_timestamp then return cached_timestamp end
  local seconds = floor(now / 1000)
  local days = floor(seconds / 86400) + 719468
  local century = floor((4 * days + 3) / 146097)
  days = days - floor(146097 * century / 4)
  local year = floor((4 * days + 3) / 1461)
  days = days - floor(1461 * year / 4)
  local month = floor((5 * days + 2) / 153)
  cached_timestamp = format('%d-%02d-%02dT%02d:%02d:%02d.%03d%03dZ',
    century * 100 + year + (month >= 10 and 1 or 0), (month + 2) % 12 + 1,
    days - floor((153 * month + 2) / 5) + 1,
    floor(seconds / 3600) % 24, floor(seconds / 60) % 60, seconds % 60, now % 1000, time[2] % 1000)
  return cached_timestamp
end

-- HINCRBY, but a field that holds garbage starts again from 0.
local function add(key, field, amount)
  local total = redis.pcall('HINCRBY', key, field, format('%d', amount))
  if type(total) == 'number' then return total end
  call('HSET', key, field, format('%d', amount))
  return amount
end

local function unpacked(text)
  local ok, value = pcall(cmsgpack.unpack, text or '')
  return ok and type(value) == 'table' and value or nil
end

local function split(text)
  local parts = {}
  for part in string.gmatch(text .. '\n', '(.-)\n') do parts[#parts + 1] = part end
  return parts
end

-- A call from Lua costs more than the work in it, so writes to one key are sent as one command.
local buffers = {}
local function buffer(command, key, first, second)
  local pending = buffers[key]
  local size = pending and pending[1] == command and #pending
  if size and size < 1000 then
    pending[size + 1] = first
    if second then pending[size + 2] = second end
  else
    if pending then call(unpack(pending)) end
    buffers[key] = {command, key, first, second}
  end
end

-- Redis scans a small sorted set from its lowest member to find a place for each new one. So ids, which
-- mostly rise, go in far faster from the last to the first. This is for a ZADD whose scores are all the same.
local function reverse_buffer(key)
  local pending = buffers[key]
  if not (pending and pending[1] == 'ZADD') then return end
  local last = #pending
  for i = 4, last / 2 + 1, 2 do pending[i], pending[last + 4 - i] = pending[last + 4 - i], pending[i] end
end

-- A library that keeps changes in tables of its own puts the function that writes them here.
local write_cached

-- Call this before reading a key that `buffer` may have written.
local function flush()
  if write_cached then write_cached() end
  for key, pending in pairs(buffers) do
    call(unpack(pending))
    buffers[key] = nil
  end
end

local tallies = {}
local function tally(field, amount)
  tallies[field] = (tallies[field] or 0) + amount
end

local task_counts = {}
local function counts_of(job)
  local tasks = task_counts[job.queue]
  local counts = tasks and tasks[job.task]
  if counts then return counts end
  tasks, counts = tasks or {}, {}
  task_counts[job.queue], tasks[job.task] = tasks, counts
  return counts
end

-- Queues that have work for an idle worker, and the earliest timer that this call set.
local to_wake, next_timer = {}, nil

local function set_timer(member, at)
  call('ZADD', K.due, 'LT', format('%d', at), member)
  next_timer = math.min(next_timer or at, at)
end

-- A script that changes jobs returns through this. If it fails instead, scripting/scripts.py makes it call this
-- all the same, since Redis keeps the writes that were not buffered. So nothing here may be written twice.
local function done(reply)
  flush()
  for queue, tasks in pairs(task_counts) do
    for task, counts in pairs(tasks) do
      for event, amount in pairs(counts) do
        add(K.counts, event .. '\n' .. queue .. '\n' .. task, amount)
        counts[event] = nil
      end
    end
  end
  for field, amount in pairs(tallies) do
    add(K.counts, field, amount)
    tallies[field] = nil
  end
  for queue, wanted in pairs(to_wake) do
    -- One wake-up wakes one consumer, which sends another if it leaves work behind.
    if wanted and call('LLEN', K.wakeup .. queue) == 0 then
      call('SADD', K.active, queue)
      call('RPUSH', K.wakeup .. queue, '1')
    end
  end
  return reply
end
-- new frame
