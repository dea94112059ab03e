-- Joining a lane, leaving it early, and holding it behind a dead letter.
-- include job
-- include lane_heads

-- Behind a dead letter, K.held has the lane's blocked jobs by queue, and K.blocked their totals.
local function blocked_in(lane)
  local packed = call('HGET', K.held, lane)
  if not packed then return nil end
  local blocked = {}
  for queue, amount in pairs(unpacked(packed) or {}) do blocked[tostring(queue)] = whole(amount) end
  return blocked
end

local function add_blocked(queue, amount)
  if add(K.blocked, queue, amount) <= 0 then call('HDEL', K.blocked, queue) end
end

local function count_blocked(job, amount)
  local blocked = blocked_in(job.lane)
  if not blocked or (blocked[job.queue] or 0) + amount < 0 then return end
  blocked[job.queue] = (blocked[job.queue] or 0) + amount
  call('HSET', K.held, job.lane, cmsgpack.pack(blocked))
  add_blocked(job.queue, amount)
end

local function release_hold(lane)
  local blocked = blocked_in(lane)
  if not blocked then return end
  for queue, amount in pairs(blocked) do add_blocked(queue, 0 - amount) end
  call('HDEL', K.held, lane)
end

-- Reads the queue of the first 100 or so followers. The rest count towards the last queue seen.
local function hold_lane(lane)
  release_hold(lane)
  flush()
  local sample = call('LRANGE', K.overflow .. lane, 0, 99)
  local unread = call('LLEN', K.overflow .. lane) - #sample
  local ids = {}
  for id in string.gmatch(lane_record(lane), ' ([^ +]+)') do ids[#ids + 1] = id end
  for _, id in ipairs(sample) do ids[#ids + 1] = id end
  local blocked, last = {}, nil
  for _, id in ipairs(ids) do
    local job = load(id)
    if job and job.phase == 'lane' then
      last = job.queue
      blocked[last] = (blocked[last] or 0) + 1
    end
  end
  if last then blocked[last] = blocked[last] + unread end
  for queue, amount in pairs(blocked) do add_blocked(queue, amount) end
  call('HSET', K.held, lane, cmsgpack.pack(blocked))
end

local any_lane_held

-- Returns true if the job is now the head. If not, the caller defers it.
local function join_lane(job)
  local record = lane_record(job.lane)
  if not record then
    save_lane(job.lane, job.id)
    return true
  end
  local overflowing = string.sub(record, -1) == '+'
  if overflowing or #record >= INLINE_BYTES then
    batch('RPUSH', K.overflow .. job.lane, job.id)
    if not overflowing then save_lane(job.lane, record .. ' +') end
  else
    save_lane(job.lane, record .. ' ' .. job.id)
  end
  any_lane_held = any_lane_held or call('EXISTS', K.held) == 1
  if any_lane_held then count_blocked(job, 1) end
  return false
end

-- The way into a queue for a job that is due. Further arguments are fields to save with it.
local function admit(job, ...)
  if not job.lane or join_lane(job) then make_ready(job, false, ...) else defer(job, 'lane', ...) end
end

local function remove_follower(job)
  local record = (lane_record(job.lane) or '') .. ' '
  local first, last = string.find(record, ' ' .. job.id .. ' ', 1, true)
  if first then
    save_lane(job.lane, string.sub(string.sub(record, 1, first) .. string.sub(record, last + 1), 1, -2))
  else
    unlist(K.overflow .. job.lane, job.id)
  end
  count_blocked(job, -1)
end
