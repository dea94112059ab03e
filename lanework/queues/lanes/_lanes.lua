-- Joining a lane, leaving it early, and holding it behind a dead letter.
-- include jobs/_job
-- include lanes/_lane_heads
-- hot: join_lane last_rq_job is_way_clear enter_queue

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

-- The last job of a ready list that may be waiting for adoption, if there is one.
local function last_rq_job(queue)
  local is_listed = look_at_end(queue, '-1') and look_at_end(queue, '0')
  local list = list_ends[queue]
  if list.rq_job == nil then list.rq_job = is_listed and call('HGET', K.settings, 'last_stranger:' .. queue) end
  return list.rq_job
end

local line_in_use = false

-- True if nothing can be ahead of a job that comes to this queue now, whatever its lane. Nearly always it is.
local function is_way_clear(queue)
  if is_older_format then return true end -- Its workers would start an unjoined job out of turn.
  if line_in_use or last_rq_job(queue) then return false end
  local list = list_ends[queue]
  if list.clear == nil then
    list.clear = call('EXISTS', K.due, K.scheduled .. queue, K.schedules, K.releasing, K.unjoined) == 0
    if not list.clear then
      local seconds = format('%.3f', now / 1000)
      list.clear = call('EXISTS', K.releasing, K.unjoined) == 0 and call('ZCOUNT', K.due, '-inf', now_text) == 0
        and call('ZCOUNT', K.scheduled .. queue, '-inf', seconds) == 0 and call('ZCOUNT', K.schedules, '-inf', seconds) == 0
    end
  end
  return list.clear
end

local holds_back

-- The way into a queue for a job that is due. Further arguments are fields to save with it.
-- `job.fell_due` is when, if that was earlier. `job.was_listed` says that it has had its turn in a ready list.
local function enter_queue(job, ...)
  if job.lane and not is_way_clear(job.queue) and holds_back(job, ...) then return end
  if not job.lane or join_lane(job) then make_ready(job, false, ...) else defer(job, 'lane', ...) end
end

-- These two call `enter_queue` and `join_lane` in turn.
-- include lanes/_unjoined
-- include lanes/_overdue

local has_lines, awaited = nil, {}

-- The job that adoption was to reach may have been canceled or deleted since.
local function is_awaited(queue)
  local job = not awaited[queue] and load(last_rq_job(queue))
  awaited[queue] = awaited[queue] or job and job.status == 'queued' and job.queue == queue and must_be_imported(job)
  return awaited[queue]
end

-- Returns true if the job may not join its lane yet, and has been put in line.
function holds_back(job, ...)
  if job.was_listed or job.phase == 'dead' and job.status == 'queued' then return waits_its_turn(job, 0, ...) end
  local queue, overdue = job.queue, is_behind_overdue(job)
  if overdue or last_rq_job(queue) and not is_awaited(queue) then
    look_at_end(queue, '-1')
    call('HSET', K.settings, 'last_stranger:' .. queue, job.id)
    list_ends[queue].rq_job, awaited[queue] = job.id, true
  end
  if has_lines == nil then has_lines = call('EXISTS', K.unjoined) == 1 end
  if not (last_rq_job(queue) or (has_lines or line_in_use) and unjoined_end(job.lane)) then return false end
  line_up(job, ...)
  return true
end

local function remove_follower(job)
  if get_metadata(job, 'unjoined') then return end -- `leave_lane` takes it out of its line.
  local record = (lane_record(job.lane) or '') .. ' '
  local first, last = string.find(record, ' ' .. job.id .. ' ', 1, true)
  if first then
    save_lane(job.lane, string.sub(string.sub(record, 1, first) .. string.sub(record, last + 1), 1, -2))
  else
    unlist(K.overflow .. job.lane, job.id)
  end
  count_blocked(job, -1)
end
