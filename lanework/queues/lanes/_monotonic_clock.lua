-- Places in line (lanes/_unjoined.lua) are times on a clock that never goes back: Redis's, plus all its steps back.
-- This notices a step for itself, since maintenance/_clock.lua misses small ones and is up to seconds out on the rest.
-- K.clock has `line_seen`, the latest reading, and `set_back`: '<all steps> <the last step> <the reading after it>'.
-- include scripting/_base

local set_back, last_step, stepped_to

-- A place has 14 digits for the sum of two of these.
local function within_place(text)
  return whole(text) < 4e13 and whole(text) or 0
end

-- Takes a reading, once in a call. Returns by how much a place is ahead of Redis's clock.
local function line_offset()
  if set_back then return set_back end
  local f = redis.pcall('HMGET', K.clock, 'line_seen', 'set_back')
  if f.err then call('DEL', K.clock) end
  local seen, all, last, to = within_place(f[1]), string.match(f[2] or '', '^(%d+) (%d+) (%d+)$')
  set_back, last_step, stepped_to = within_place(all), whole(last), math.min(whole(to), now)
  if seen > now then
    last_step, stepped_to = seen - now + 1, now
    set_back = set_back + last_step
    call('HSET', K.clock, 'set_back', format('%d %d %d', set_back, last_step, now))
  end
  if seen ~= now then call('HSET', K.clock, 'line_seen', now_text) end
  return set_back
end

-- A job that is found due after a step back goes behind all that got their places before it.
local function line_time_due(at)
  return line_offset() + math.max(at, stepped_to)
end

-- What the clock as it is now would have read when a stamp was made. One in the future may be from before a step.
local function restated(stamp)
  if stamp <= now then return stamp end
  line_offset()
  return stamp - last_step < stepped_to and stamp - last_step or now
end
