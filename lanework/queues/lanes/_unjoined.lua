-- A job may not join its lane while an earlier one, whose lane is not known yet, could still come before it.
-- It waits in its ready list instead, with the field `unjoined`, and imports/import_jobs.lua gets to it in list order.
-- A lane's unjoined jobs form a line, in whichever queues they are. One that adoption has reached, but that is
-- not first in line, waits in phase 'lane'.
--
-- `unjoined` is the job's place in line: a time, a digit and a serial number. The digit is 0 if its timer was due
-- then, 1 if Redis heard of it then, 2 if its last parent ended then, and 3 if its lane was lost.
-- K.unjoined has '<digest of the lane><place> <id>', all scored 0. A job that Redis heard of as it came to its
-- list is there under its queue's digest too.
-- 'reached:<queue>' in K.settings is the last place that adoption has reached.
-- lanes/_lanes.lua includes this.
-- include lanes/_monotonic_clock

local PLACE_BYTES = 29
local drops_left, joins_left = 500, 200

local function place_at(at, kind)
  return format('%014d%d%014d', at, kind, add(K.settings, 'serial', 1))
end

local function time_of(place)
  return whole(string.sub(place, 1, 14))
end

local function lane_range(lane) return redis.sha1hex('lane ' .. lane) end
local function queue_range(queue) return redis.sha1hex('queue ' .. queue) end

local function reached_in(queue)
  return string.match(call('HGET', K.settings, 'reached:' .. queue) or '', '^%d+$') or ''
end

local function reach_place(queue, place)
  if place > reached_in(queue) then call('HSET', K.settings, 'reached:' .. queue, string.sub(place, 1, PLACE_BYTES)) end
end

-- The place in a member of K.unjoined, and its job if that still has the place.
local function read_unjoined(member)
  local place, id = string.match(string.sub(member, 41), '^(%d+) (.*)')
  local job = id and load(id)
  local waits = job and (job.phase == 'ready' or job.phase == 'lane')
  return place or '', waits and get_metadata(job, 'unjoined') == place and job
end

-- The first place of a range, past `after` if that is given, and its job. Drops those of deleted jobs.
local function first_of(range, after)
  while true do
    local from = '(' .. range .. (after and after ~= '' and after .. ':' or '')
    local member = call('ZRANGE', K.unjoined, from, '(' .. range .. ':', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not member then return nil end
    local place, job = read_unjoined(member)
    if job or drops_left <= 0 then return place, job end
    drops_left = drops_left - call('ZREM', K.unjoined, member)
  end
end

-- The first or last place in a lane's line, whether or not its job still exists.
local function unjoined_end(lane, last)
  local range = lane_range(lane)
  local member = last and call('ZRANGE', K.unjoined, '(' .. range .. ':', '(' .. range, 'BYLEX', 'REV', 'LIMIT', 0, 1)[1]
    or call('ZRANGE', K.unjoined, '(' .. range, '(' .. range .. ':', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and string.match(member, '^%d*', 41), member
end

local function unjoined_member(job, place)
  return lane_range(job.lane) .. place .. ' ' .. job.id
end

local function add_unjoined(job, place)
  line_in_use, job.more = true, '1'
  if #place == PLACE_BYTES and string.sub(place, 15, 15) == '1' then
    call('ZADD', K.unjoined, 0, queue_range(job.queue) .. place .. ' ' .. job.id)
  end
  call('ZADD', K.unjoined, 0, unjoined_member(job, place))
  index(job, 'lane', job.lane)
end

local function take_from_line(job, place)
  call('HDEL', job.key, 'unjoined')
  call('ZREM', K.unjoined, unjoined_member(job, place), queue_range(job.queue) .. place .. ' ' .. job.id)
end

-- Puts a job at the back of its ready list, unjoined. Further arguments are fields to save with it.
local function line_up(job, ...)
  local place
  if job.fell_due then
    place = place_at(line_time_due(job.fell_due), job.phase == 'after' and 2 or 0)
  else
    -- The job must not pass those that came before it, even if K.clock has been lost.
    local last = math.max(time_of(unjoined_end(job.lane, true) or ''), time_of(reached_in(job.queue)))
    place = place_at(math.max(now + line_offset(), last), 1)
  end
  add_unjoined(job, place)
  make_ready(job, false, 'more', '1', 'unjoined', place, ...)
end

-- Lets the jobs at the front of a line join their lane, as far as adoption has reached them.
local function join_unjoined(lane)
  while true do
    local place, job = first_of(lane_range(lane))
    if not job or job.phase ~= 'lane' or job.lane ~= lane then return end
    -- The sweep may have more of a lost lane's jobs to put in line.
    if string.sub(place, 15, 15) == '3' and call('HEXISTS', K.settings, 'rebuilding') == 1 then return end
    if joins_left <= 0 then return release_follower(job, true) end -- Adoption meets it there, and goes on.
    joins_left = joins_left - 1
    if heads_lane(job) or join_lane(job) then release_follower(job) end
    take_from_line(job, place)
  end
end

-- For an unjoined job that adoption has come to in its ready list. Returns true if it keeps its place there.
local function reach(job)
  local place, stays = string.match(get_metadata(job, 'unjoined') or '', '^%d*'), true
  if not job.lane then return call('HDEL', job.key, 'unjoined') end
  reach_place(job.queue, place)
  join_unjoined(job.lane)
  local first, ahead = first_of(lane_range(job.lane))
  if not heads_lane(job) then
    if first and first < place and not (ahead and ahead.id == job.id) then
      set_metadata(job, 'unjoined', place)
      add_unjoined(job, place)
      return defer(job, 'lane')
    end
    stays = join_lane(job)
  end
  if not stays then defer(job, 'lane') end
  take_from_line(job, place)
  join_unjoined(job.lane)
  return stays
end

-- The place of the next job that Redis heard of in a ready list. One that has gone from the list bounds nothing.
local function next_listed(queue, after)
  local list, place, job = K.queue .. queue, first_of(queue_range(queue), after)
  flush()
  while job and drops_left > 0 and call('LLEN', list) <= 1000 and not call('LPOS', list, job.id) do
    drops_left = drops_left - 1
    place, job = first_of(queue_range(queue), place)
  end
  return place
end

-- For a job that another program put in a ready list at `heard`, and that adoption has come to.
-- Returns true if it has to wait in line, and then saves the further arguments as fields.
local function waits_its_turn(job, heard, ...)
  local first = first_of(lane_range(job.lane))
  if not first then return false end
  -- `heard` is on the producer's clock, so the jobs before and after this one in the list bound it.
  local earliest, place = reached_in(job.queue), place_at(math.max(heard + line_offset(), 0), 1)
  local latest = next_listed(job.queue, earliest)
  if latest and latest < place then
    place = string.sub(latest, 1, 15) .. format('%014d', whole(string.sub(latest, 16, PLACE_BYTES)) - 1)
  end
  if place < earliest then place = earliest end
  reach_place(job.queue, place)
  place = place .. format('%014d', add(K.settings, 'serial', 1))
  if place < first then return false end
  add_unjoined(job, place)
  defer(job, 'lane', 'more', '1', 'unjoined', place, ...)
  return true
end

function leave_unjoined(job)
  take_from_line(job, get_metadata(job, 'unjoined') or '')
  join_unjoined(job.lane)
end
