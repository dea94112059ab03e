-- A job's readers, in K.readers, are those who wait for its result. A caller in result() is a token, scored by
-- when that expires. A job that will read the result is its id, scored inf, and counts until it has ended.
-- A token is '#<process>.<number>'. A job for which a caller waits has the field `watched`.
-- Invariant: while a job has a reader, it is kept, even after its time in the history.
-- include jobs/_record

local READERS_AT_ONCE, TIME_TO_RENEW = 50, 10000

local function add_reading_job(id, reader)
  call('ZADD', K.readers .. id, 'inf', reader)
  call('PERSIST', K.readers .. id)
end

-- For the end of a watched job. Each process that waits for it gets its id. A caller that misses this looks again
-- within a second, so the list need not last. A process that only polls never empties it.
local function wake_callers(job)
  local MOST_CALLERS, WAKEUP_TTL, woken = 200, 10000, {}
  call('HDEL', job.key, 'watched')
  local tokens = call('ZRANGE', K.readers .. job.id, '(inf', '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, MOST_CALLERS)
  for _, token in ipairs(tokens) do
    local key = K.result_wakeup .. string.match(token, '^[^.]*')
    if not woken[key] then
      woken[key] = true
      if call('RPUSH', key, job.id) == 1 then call('PEXPIRE', key, WAKEUP_TTL) end
    end
  end
end

-- For the end of a job that has `reads`. history/_retention.lua then looks at the kept jobs again.
local function note_reader_ended()
  if call('EXISTS', K.kept) == 1 then call('HSET', K.settings, 'reader_ended', '1') end
end

-- Keeps a parent's result for an hour, for a job that is about to be enqueued.
local function pin_for_new_job(parent, id)
  local LIFETIME, readers = 3600000, K.readers .. parent
  call('ZADD', readers, format('%d', now + LIFETIME), '#outbox.' .. id)
  if call('ZCOUNT', readers, 'inf', 'inf') == 0 then call('PEXPIRE', readers, LIFETIME) end
end

-- A token counts as expired if it ended by this time. An outage or a step forward of Redis's clock ends every token
-- at once. So this is no later than the clock's last reading, and after either the callers first get time to renew.
local function token_cutoff()
  local f = try('HMGET', K.clock, 'seen', 'steady_since')
  local seen = f[1] and uint(f[1]) or now
  return seen - uint(f[2]) < TIME_TO_RENEW and 0 or math.min(seen, now)
end

-- Drops readers that have left, up to the first that has not. Returns whether any may be left, and how
-- many it looked at.
local function is_read(id)
  local readers = call('ZRANGE', K.readers .. id, 0, READERS_AT_ONCE - 1, 'WITHSCORES')
  for i = 1, #readers, 2 do
    local job = readers[i + 1] == 'inf' and load(readers[i])
    local waits = job and not has_ended(job) or KEYS[2] and call('SISMEMBER', K.remote_readers, readers[i]) == 1
    if waits or readers[i + 1] ~= 'inf' and tonumber(readers[i + 1]) > token_cutoff() then
      call('PERSIST', K.readers .. id) -- A step forward would expire the key too.
      return true, (i + 1) / 2
    end
    call('ZREM', K.readers .. id, readers[i])
  end
  return #readers == 2 * READERS_AT_ONCE, #readers / 2
end
