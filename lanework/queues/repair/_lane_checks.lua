-- The checks of a lane, and of a job's place in it. See repair/_consistency.lua.
-- Invariant: no repair lets a job start before an earlier job of its lane, even one that has yet to be found.
-- include repair/_list_checks

-- Whether a job is among its lane's ids, or nil where they are too many to tell.
local function is_in_lane(job)
  local record = lane_record(job.lane)
  if not record then return false end
  if string.find(' ' .. record .. ' ', ' ' .. job.id .. ' ', 1, true) then return true end
  return string.sub(record, -1) == '+' and is_in_list(K.overflow .. job.lane, job.id)
end

-- The sweep meets a lost lane's jobs in any order. So they are ordered by age, and none joins the lane before a
-- whole sweep has found no more: see `join_unjoined`.
local function rejoin_by_age(job)
  local f = call('HMGET', job.key, 'since', 'created_at')
  local created = stamp_to_microseconds(f[2]) or 0
  local place = format('%014d%s%014d', math.min(uint(f[1]), now), LANE_LOST, created % 1e14)
  if string.sub(lane_record(job.lane) or '', -1) ~= '+' then call('UNLINK', K.overflow .. job.lane) end
  call('HSET', K.settings, 'rebuilding', 'found')
  add_unjoined(job, place)
  defer(job, 'lane', 'more', '1', 'unjoined', place)
end

-- The next two functions return a problem and its repair, or nothing.

local function unjoined_problem(job)
  local place = (job.phase == 'ready' or job.phase == 'lane') and job.lane and get_metadata(job, 'unjoined')
  if not place then return end
  local member = unjoined_member(job, place)
  if not call('ZSCORE', K.unjoined, member) then
    return 'was not in line for its lane', function()
      if not string.find(place, '^%d+$') then return rejoin_by_age(job) end
      add_unjoined(job, place)
      call('HSET', K.settings, 'rebuilding', 'found') -- Jobs that were ahead of it may be missing too.
    end
  end
  if job.phase ~= 'lane' or call('HEXISTS', K.settings, 'rebuilding') == 1 then return end
  local _, first = unjoined_end(job.lane)
  if first == member or not select(2, read_unjoined(first)) then
    return 'waited to join its lane with no job ahead of it', function() join_unjoined(job.lane) end
  end
end

local HEAD_PHASES = {ready = true, parked = true, backoff = true, waiting = true, running = true}

local function lane_place_problem(job)
  if get_metadata(job, 'unjoined') and (job.phase == 'ready' or job.phase == 'lane') and job.lane then return end
  if job.phase == 'lane' then
    if not job.lane or heads_lane(job) then
      return 'waited in its lane with no job ahead of it', function() release_follower(job) end
    end
    if is_in_lane(job) == false then return 'was missing from its lane', function() rejoin_by_age(job) end end
  elseif not job.lane then
    return
  elseif job.phase == 'dead' and heads_lane(job) then
    if blocked_in(job.lane) then return end
    return 'held its lane with no record of that', function() hold_lane(job.lane) end
  elseif not lane_record(job.lane) and (HEAD_PHASES[job.phase] or job.phase == 'dead' and blocked_in(job.lane)) then
    return 'was missing from the head of its lane', function() save_lane(job.lane, job.id) end
  elseif HEAD_PHASES[job.phase] and job.phase ~= 'running' and not heads_lane(job) then
    return 'could have started before its turn in its lane', function()
      local phase = job.phase
      if is_in_lane(job) == false then rejoin_by_age(job) else defer(job, 'lane') end
      if phase == 'ready' then unlist_ready(job) end
      if phase == 'parked' then unpark(job) end
      if STATUS[phase] == 'scheduled' then unschedule(job) end
    end
  end
end

local function check_lane(lane, found)
  local head = lane_head(lane)
  local job = head and load(head)
  -- A head that was deleted while it ran keeps the lane until that run is over.
  if not head or job and job.lane == lane and not has_ended(job) or is_claimed(head) then return end
  found(head, job and job.queue or '', job and job.phase or '', 'lane ' .. lane .. ' had lost its head, job ' .. head,
    function()
      release_hold(lane)
      advance_lane(lane)
    end)
end
