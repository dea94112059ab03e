-- Claims jobs from behind one that the consumer cannot take: async jobs while its threads are full, `def` jobs
-- while its loop is, or any but those of the tasks that it avoids.
-- K.passed says how far a ready list has been read, as '<position> <id> <when that job became ready>', so
-- that a backlog is read once and not at each call.
-- Invariants:
--   The jobs that are passed keep their order.
--   No job is taken from behind one that must be imported first, or from a queue with a concurrency of 1.
-- include limits/_parking

local PAGE, NEAR_AN_END, DRIFT, MOST_GROUPS, MOST_TAKEN, RANDOM_SUBQUEUES = 300, 5000, 100, 20, 64, 4
local TAKEN, IMPORT_READS = '#taken', 400

-- A name for the kinds of job that the consumer can take, and a test of a task's policy. Nothing if there are none.
local function wanted_by(capacity)
  local threads, loop = capacity.threads > 0, capacity.loop > 0
  local one_is_full = loop and not threads or threads and capacity.loop_is_full
  if not (one_is_full or capacity.avoid and threads) then return end
  local name = (threads and 't' or '') .. (loop and 'l' or '') .. table.concat(capacity.avoid or {}, ' ')
  return name, function(policy) return not policy.avoided and (policy.loop and loop or not policy.loop and threads) end
end

-- Claims move every position, so the job is looked for near both ends. In between, its position must do.
local function resume_at(list, mark)
  local position, id, ready = string.match(mark or '', '^(%d+) (%S+) (%d*)$')
  local f = id and try('HMGET', K.job .. id, 'phase', 'ready') or {}
  if f[1] ~= 'ready' or f[2] ~= ready then return 0 end
  position = tonumber(position)
  local found = call('LPOS', list, id, 'RANK', position < NEAR_AN_END and 1 or -1, 'MAXLEN', NEAR_AN_END)
  return found and found + 1 or math.max(position - DRIFT, 0)
end

-- Gives a turn to each open group of parked jobs that fits. Returns true if any did.
local function take_from_groups(request, queue, fits)
  local open, any_fitted = open_groups_list(queue.name, queue.subqueue), false
  for _, group in ipairs(call('LRANGE', open, 0, MOST_GROUPS - 1)) do
    if not queue.stopped and fits(policy_of(request, split(group)[2] or '')) then
      call('LREM', open, 1, group)
      call('LPUSH', open, group)
      take_parked(request, queue, group)
      any_fitted = true
    end
  end
  return any_fitted
end

-- Returns true if the job is to leave the list.
local function take_from_middle(request, queue, id)
  local job, payload = load_to_run(id, queue.name)
  if job.status ~= 'queued' or must_be_imported(job) or job.lane and not heads_lane(job) then return false end
  return start_or_park(request, queue, job, payload)
end

local function look_in_subqueue(request, queue, name, fits)
  local list = ready_list(queue.name, queue.subqueue)
  flush()
  queue.stopped = nil
  local any_group_fitted = take_from_groups(request, queue, fits)

  local key = K.passed .. queue.name .. '\n' .. name .. (queue.subqueue == PLAIN and '' or '\n' .. queue.subqueue)
  local first = resume_at(list, call('GET', key))
  local ids, taken, last = call('LRANGE', list, first, first + PAGE - 1), 0, nil
  for i, id in ipairs(ids) do
    if queue.stopped or taken == MOST_TAKEN then break end
    local job = load(id)
    if job and must_be_imported(job) and queue.subqueue == PLAIN then
      -- The import reads the front of the list anew each time, so it is asked for only when half of that is new.
      queue.stopped = first + i <= IMPORT_READS / 2 and 'rq jobs' or 'no capacity'
    elseif job and job.phase == 'ready' and not fits(policy_of(request, job.task)) then
      last = {first + i - 1 - taken, id}
    elseif job and job.phase == 'ready' and take_from_middle(request, queue, id) then
      call('LSET', list, first + i - 1, TAKEN)
      taken = taken + 1
    end
  end

  if taken > 0 then call('LREM', list, first < call('LLEN', list) / 2 and taken or 0 - taken, TAKEN) end
  if last then
    local mark = format('%d %s %s', last[1], last[2], call('HGET', K.job .. last[2], 'ready') or '')
    call('SET', key, mark, 'PX', 60000)
  end
  -- The job at the front is still there, so the consumer must go on asking.
  local has_more = any_group_fitted or taken > 0 or last and #ids == PAGE
  if queue.stopped == 'share taken' or has_more and not queue.stopped then queue.stopped = 'more' end
  queue.stopped = queue.stopped or 'no capacity'
end

-- Whether the counts show that the queue has no job of these tasks. That spares reading a backlog for none.
local function has_none_of(queue, tasks)
  if last_to_import(queue) then return false end
  for _, task in ipairs(tasks) do
    local of_task = '\n' .. queue .. '\n' .. task
    local f = call('HMGET', K.counts, 'accepted' .. of_task, 'finished' .. of_task, 'canceled' .. of_task)
    if uint(f[1]) ~= uint(f[2]) + uint(f[3]) then return false end
  end
  return true
end

-- It looks in the sub-queue whose turn it is. There may be thousands of others, so each call tries a few at random.
local function look_past(request, queue)
  local name, fits = wanted_by(request.capacity)
  if not name or queue.is_serial then return end
  local loop_tasks = request.capacity.threads <= 0 and request.capacity.loop_tasks
  if loop_tasks and has_none_of(queue.name, loop_tasks) then return end
  local others = queue.turns and call('ZRANDMEMBER', K.turns .. queue.name, RANDOM_SUBQUEUES) or {}
  local first = queue.subqueue
  look_in_subqueue(request, queue, name, fits)
  for _, subqueue in ipairs(others) do
    if subqueue ~= first and queue.stopped == 'no capacity' then
      queue.subqueue = subqueue
      look_in_subqueue(request, queue, name, fits)
    end
  end
end
