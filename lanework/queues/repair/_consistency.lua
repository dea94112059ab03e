-- What consistent data is. Each check calls `found(id, queue, phase, problem, repair)` for what is not so.
-- The sweep calls `repair`, and `lanework check` reports the problem. No check writes.
-- This part has the checks of one job and of one lane.
-- include claims/_endings
-- include repair/_claim_checks

local FRONT, SEARCHED_WHOLE = 500, 1000
local fronts, searches_left = {}, 200000

-- Whether an id is in a list, or nil where the list is too long to tell. A longer one is searched if
-- `is_overdue`, given the last of its first ids, says that this one should have been among them.
local function is_in_list(key, id, is_overdue)
  local front = fronts[key]
  if not front then
    flush()
    local ids = call('LRANGE', key, 0, FRONT - 1)
    front = {ids = {}, last = ids[#ids], length = call('LLEN', key)}
    for _, listed in ipairs(ids) do front.ids[listed] = true end
    fronts[key] = front
  end
  if front.ids[id] then return true end
  if searches_left <= 0 or front.length > SEARCHED_WHOLE and not (is_overdue and is_overdue(front.last)) then return end
  searches_left = searches_left - front.length
  flush()
  return call('LPOS', key, id) and true
end

local function has_ended(job)
  return job.phase == 'finished' or job.phase == 'canceled'
end

-- How a job that others wait for has ended: 'finished', 'canceled' or 'unknown'. Nil if it has not.
local function ending_of(id)
  local _, state = parent_state(id)
  if state == 'finished' or state == 'canceled' or state == 'unknown' and not is_claimed(id) then return state end
end

-- Whether a job is among its lane's ids, or nil where they are too many to tell.
local function is_in_lane(job)
  local record = lane_record(job.lane)
  if not record then return false end
  if string.find(' ' .. record .. ' ', ' ' .. job.id .. ' ', 1, true) then return true end
  return string.sub(record, -1) == '+' and is_in_list(K.overflow .. job.lane, job.id)
end

-- The sweep meets a lost lane's jobs in any order. So they line up by age, and none joins the lane before a
-- whole sweep has found no more: see `join_unjoined`.
local function line_up_again(job)
  local f = call('HMGET', job.key, 'since', 'created_at')
  local place = format('%014d3%014d', math.min(whole(f[1]), now), (stamp_to_microseconds(f[2]) or 0) % 1e14)
  if string.sub(lane_record(job.lane) or '', -1) ~= '+' then call('UNLINK', K.overflow .. job.lane) end
  call('HSET', K.settings, 'rebuilding', 'found')
  add_unjoined(job, place)
  defer(job, 'lane', 'more', '1', 'unjoined', place)
end

-- Each function that follows returns a problem and its repair, or nothing.

local function status_problem(job)
  local is_stopping = job.phase == 'running' and job.status == 'canceled' and get_metadata(job, 'cancel')
  if job.status == STATUS[job.phase] or is_stopping then return end
  -- A requeued job joins its lane when its turn in the list comes.
  local rejoins = job.phase == 'dead' and job.status == 'queued' and job.lane and not heads_lane(job)
  if rejoins and is_in_list(K.queue .. job.queue, job.id) ~= false then return end
  return 'had its status changed by an RQ tool', function() reconcile(job) end
end

local function unjoined_problem(job)
  local place = (job.phase == 'ready' or job.phase == 'lane') and job.lane and get_metadata(job, 'unjoined')
  if not place then return end
  local member = unjoined_member(job, place)
  if not call('ZSCORE', K.unjoined, member) then
    return 'was not in line for its lane', function()
      if not string.find(place, '^%d+$') then return line_up_again(job) end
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

local HEAD_PHASES = {ready = true, parked = true, backoff = true, running = true}

local function lane_place_problem(job)
  if get_metadata(job, 'unjoined') and (job.phase == 'ready' or job.phase == 'lane') and job.lane then return end
  if job.phase == 'lane' then
    if not job.lane or heads_lane(job) then
      return 'waited in its lane with no job ahead of it', function() release_follower(job) end
    end
    if is_in_lane(job) == false then return 'was missing from its lane', function() line_up_again(job) end end
  elseif not job.lane then
    return
  elseif job.phase == 'dead' and heads_lane(job) then
    if not blocked_in(job.lane) then return 'held its lane with no record of that', function() hold_lane(job.lane) end end
  elseif not lane_record(job.lane) and (HEAD_PHASES[job.phase] or job.phase == 'dead' and blocked_in(job.lane)) then
    return 'was missing from the head of its lane', function() save_lane(job.lane, job.id) end
  elseif HEAD_PHASES[job.phase] and job.phase ~= 'running' and not heads_lane(job) then
    return 'could have started before its turn in its lane', function()
      local phase = job.phase
      if is_in_lane(job) == false then line_up_again(job) else defer(job, 'lane') end
      if phase == 'ready' then unlist(K.queue .. job.queue, job.id) end
      if phase == 'parked' then unpark(job) end
      if phase == 'backoff' then unschedule(job) end
    end
  end
end

local function ready_problem(job)
  -- A ready list is in the order in which its jobs became ready.
  local function is_overdue(last)
    return whole(call('HGET', job.key, 'ready')) < whole(redis.pcall('HGET', K.job .. last, 'ready'))
  end
  if is_in_list(K.queue .. job.queue, job.id, is_overdue) ~= false then return end
  return 'was in no list', function()
    call('SADD', K.queues, K.queue .. job.queue)
    make_ready(job)
  end
end

local function timer_problem(job)
  local timer, listed = call('HGET', job.key, 'timer') or '', call('ZSCORE', K.scheduled .. job.queue, job.id)
  local due = string.sub(timer, 15) == job.id and call('ZSCORE', K.due, timer)
  if due and not listed then
    return 'was in no list', function() batch('ZADD', K.scheduled .. job.queue, format('%.3f', whole(due) / 1000), job.id) end
  elseif not due then
    return 'had no timer', function()
      local at = listed and whole(tonumber(listed) * 1000 + 0.5) or whole(call('HGET', job.key, 'since'))
      -- Its old timer has its place among those that are due together.
      if not string.find(timer, '^%d+') or string.sub(timer, 15) ~= job.id then return schedule(job, job.phase, at) end
      set_timer(timer, at)
      batch('ZADD', K.scheduled .. job.queue, format('%.3f', at / 1000), job.id)
    end
  end
end

local function parked_problem(job)
  local group = call('HGET', job.key, 'group') or ''
  if is_in_list(K.parked .. group, job.id) == false then
    return 'was in no list', function()
      make_ready(job, true)
      undefer(job)
    end
  end
  return group_problem(job.queue, group)
end

local function callback_problem(job, id)
  local state = call('HGET', K.batch .. id, 'state')
  if state == 'complete' then
    return 'still waited for its batch, which was complete', function() release_dependent(dependent_of('/' .. id, job.id)) end
  elseif not is_under_way(state) then
    return 'still waited for its batch, which was gone', function() cancel(job, 'canceled with its batch') end
  end
  local f = call('HMGET', K.batch .. id, 'on_dead')
  if state == 'sealed' and call('EXISTS', K.batch .. id .. '/pending') == 0
    and (f[1] == 'continue' or call('EXISTS', K.batch .. id .. '/dead') == 0) then
    return 'still waited for its batch, whose jobs had ended', function() complete_if_done(id) end
  end
end

-- A parent can end without a word: an RQ tool deleted or canceled it, or a stock worker ran it.
-- The later parents get their turn as the first finish.
local function parent_problem(job)
  local parents = words(call('HGET', job.key, 'after'))
  if not parents[1] then return 'waited for nothing', function() release_dependent(job, '') end end
  for i = 1, math.min(#parents, 10) do
    local parent = parents[i]
    if string.sub(parent, 1, 1) == '/' then return callback_problem(job, string.sub(parent, 2)) end
    local state, is_listed = ending_of(parent), call('ZSCORE', K.dependents .. parent, job.id)
    if not is_listed and call('EXISTS', K.releasing) == 0 then
      return 'was not among the dependents of job ' .. parent, function()
        -- By age, and ahead of those that have a serial number. Others may be missing too.
        local created = stamp_to_microseconds(call('HGET', job.key, 'created_at')) or 0
        call('ZADD', K.dependents .. parent, format('%d', math.min(created - 9e15, 0)), job.id)
        call('HSET', K.settings, 'rebuilding', 'found')
      end
    elseif state and is_listed and call('HEXISTS', K.settings, 'rebuilding') == 0 then
      return 'still waited for job ' .. parent .. ', which had ended', function()
        local how = state == 'unknown' and 'deleted' or 'canceled'
        queue_dependents(parent, state ~= 'finished' and reason_for_dependents(parent, how))
      end
    end
  end
end

local function dead_letter_problem(job)
  local listed = call('ZSCORE', K.failed .. job.queue, job.id)
  if listed and call('ZSCORE', K.dead .. cause_of(job), job.id) and call('SISMEMBER', K.causes, cause_of(job)) == 1 then
    return
  end
  return 'was in no list', function()
    list_dead_letter(job, listed and tonumber(listed) > NEVER and whole((listed - NEVER) * 1000) or now)
  end
end

local function registry_problem(job)
  if STATUS[job.phase] ~= 'deferred' or call('ZSCORE', K.deferred .. job.queue, job.id) then return end
  return 'was in no list', function()
    batch('ZADD', K.deferred .. job.queue, job.phase == 'after' and 'inf' or now_text, job.id)
  end
end

-- A job from RQ's client that is in no list may have been taken out on purpose. One from the direct call was not.
local function direct_call_problem(job)
  local registry = K.scheduled .. job.queue
  local is_lost = job.status == 'queued' and is_in_list(K.queue .. job.queue, job.id) == false
    or job.status == 'scheduled' and not call('ZSCORE', registry, job.id)
  if not is_lost then return end
  return 'was in no list', function()
    local f = call('HMGET', job.key, 'created_at', 'data')
    local _, request = pcall(cjson.decode, f[2] or '')
    local delay = type(request) == 'table' and type(request.delay) == 'number' and whole(request.delay * 1000) or 0
    call('SADD', K.queues, K.queue .. job.queue)
    call('ZADD', registry, format('%.3f', (stamp_to_microseconds(f[1]) or 0) / 1e6 + delay / 1000), job.id)
    call('HSET', job.key, 'status', 'scheduled')
  end
end

local PHASE_CHECKS = {
  ready = ready_problem, running = run_problem, delayed = timer_problem, backoff = timer_problem,
  parked = parked_problem, after = parent_problem, dead = dead_letter_problem,
}

local function check_job(id, found)
  local job = load(id)
  if not job then return end
  local function check(problem_of)
    flush()
    local problem, repair = problem_of(job)
    if problem then found(id, job.queue, job.phase or '', 'job ' .. id .. ' ' .. problem, repair) end
  end
  if not job.phase then
    return call('HEXISTS', job.key, 'direct') == 1 and check(direct_call_problem)
  elseif awaits_import(job) then
    -- It is a new job, unless RQ's client only saved an old copy of one that has ended.
    local same_call = has_ended(job) and job.status == 'queued'
      and (get_metadata(job, 'adopted') or call('HGET', job.key, 'created_at')) == call('HGET', job.key, 'created_at')
    if same_call and is_in_list(K.queue .. job.queue, id) == false then check(status_problem) end
    return
  end
  if job.status ~= STATUS[job.phase] then return check(status_problem) end
  if has_ended(job) then return end
  check(lane_place_problem)
  check(unjoined_problem)
  if PHASE_CHECKS[job.phase] then check(PHASE_CHECKS[job.phase]) end
  check(registry_problem)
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

-- Checks one page of the 'jobs', 'lanes' or 'claims'. Returns the next cursor, and how many it looked at.
local function check_page(part, cursor, size, found)
  if part == 'claims' then return check_claims(cursor, found), 0 end
  if part == 'lanes' then
    local page = call('HSCAN', K.lanes, cursor, 'COUNT', size)
    for i = 1, #page[2], 2 do check_lane(page[2][i], found) end
    return page[1], 0
  end
  local page = call('SCAN', cursor, 'MATCH', string.gsub(K.job, '%p', '\\%0') .. '*', 'COUNT', size)
  for _, key in ipairs(page[2]) do check_job(string.sub(key, #(K.job) + 1), found) end
  return page[1], #page[2]
end
