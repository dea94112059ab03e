-- K.readers has, for a job, those who wait for its result. While one does, the job outlasts its history.
-- A caller in result() is a token, scored by when it lapses. A job is its id, scored inf, until it has ended.
-- include jobs/_record

local READERS_AT_ONCE, TIME_TO_RENEW = 50, 10000

local function add_reading_job(id, reader)
  call('ZADD', K.readers .. id, 'inf', reader)
  call('PERSIST', K.readers .. id)
end

-- For the end of a job that has `reads`. history/_retention.lua then looks at the kept jobs again.
local function note_reader_ended()
  if call('EXISTS', K.kept) == 1 then call('HSET', K.settings, 'reader_ended', '1') end
end

-- The time by which a token must have ended to count as lapsed. A step forward ends every token at once, so
-- this is no later than the clock's last reading, and after a jump the callers first get time to renew.
local function expired_by()
  local f = redis.pcall('HMGET', K.clock, 'seen', 'steady_since')
  local seen = f[1] and whole(f[1]) or now
  return seen - whole(f[2]) < TIME_TO_RENEW and 0 or math.min(seen, now)
end

-- Drops readers that have left, up to the first that has not. Returns whether any may be left, and how
-- many it looked at.
local function is_read(id)
  local readers = call('ZRANGE', K.readers .. id, 0, READERS_AT_ONCE - 1, 'WITHSCORES')
  for i = 1, #readers, 2 do
    local job = readers[i + 1] == 'inf' and load(readers[i])
    local waits = job and job.phase ~= 'finished' and job.phase ~= 'canceled'
    if waits or readers[i + 1] ~= 'inf' and tonumber(readers[i + 1]) > expired_by() then
      call('PERSIST', K.readers .. id) -- A step forward would expire the key too.
      return true, (i + 1) / 2
    end
    call('ZREM', K.readers .. id, readers[i])
  end
  return #readers == 2 * READERS_AT_ONCE, #readers / 2
end
