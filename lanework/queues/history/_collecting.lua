-- A producer that enqueues many jobs and then collects their results waits for only one job at a time. So a
-- caller in result() says when it enqueued its job, and the history spares all that have ended since.
-- 'collecting' in K.settings is '<minute> <the earliest time said in it> <the same for the minute before>'.
-- include scripting/_base

local MINUTE, NOBODY = 60000, 1e14

local function read_collecting()
  local minute, current, last = string.match(call('HGET', K.settings, 'collecting') or '', '^(%d+) (%d+) (%d+)$')
  local age = floor(now / MINUTE) - whole(minute)
  if age == 0 then return whole(current), whole(last) end
  return NOBODY, age == 1 and whole(current) or NOBODY
end

local function note_collecting(since)
  local current, last = read_collecting()
  if since < current then call('HSET', K.settings, 'collecting', format('%d %d %d', now / MINUTE, since, last)) end
end

-- For each kind of history, the end from which its jobs may yet be collected. A result also gets a minute
-- in which its producer can begin.
local function collectable_from()
  local since = math.min(read_collecting())
  return {bare = since, results = math.min(since, now) - MINUTE}
end
