-- The checks of one job: that whatever its phase waits for will come. See repair/_consistency.lua.
-- Each `_problem` function returns a problem and its repair, or nothing.
-- Invariant: where a list is too long to search, a job counts as being in it, so none is listed twice.
-- include repair/_lane_checks
-- include repair/_wait_checks
-- include imports/_rq_hashes

local function status_problem(job)
  local is_stopping = job.phase == 'running' and job.status == 'canceled'
    and (get_metadata(job, 'cancel') or get_metadata(job, 'cancel_later'))
  if job.status == STATUS[job.phase] or is_stopping then return end
  -- A dead letter that an RQ tool retried joins its lane when its turn in the list comes.
  local rejoins = job.phase == 'dead' and job.status == 'queued' and job.lane and not heads_lane(job)
  if rejoins and is_in_list(K.queue .. job.queue, job.id) ~= false then return end
  return 'had its status changed by an RQ tool', function() reconcile(job) end
end

local function ready_problem(job)
  -- A ready list is in the order in which its jobs became ready.
  local function is_overdue(last)
    return uint(call('HGET', job.key, 'ready')) < uint(redis.pcall('HGET', K.job .. last, 'ready'))
  end
  if get_metadata(job, 'unjoined') then job.subqueue = nil end
  if is_in_list(ready_list(job.queue, job.subqueue or PLAIN), job.id, is_overdue) == false then
    return 'was in no list', function()
      call('SADD', K.queues, K.queue .. job.queue)
      make_ready(job)
    end
  elseif job.subqueue and not call('ZSCORE', K.turns .. job.queue, job.subqueue) then
    return 'was in a list that had no turn', function() note_work(job.queue, job.subqueue) end
  elseif job.subqueue and not call('ZSCORE', K.deferred .. job.queue, job.id) then
    return 'was not counted as waiting', function() count_in_subqueue(job) end
  end
end

local function timer_problem(job)
  local timer, listed = call('HGET', job.key, 'timer') or '', call('ZSCORE', K.scheduled .. job.queue, job.id)
  local due = string.sub(timer, 15) == job.id and call('ZSCORE', K.due, timer)
  if due and not listed then
    return 'was in no list', function()
      buffer('ZADD', K.scheduled .. job.queue, format('%.3f', uint(due) / 1000), job.id)
    end
  elseif not due then
    return 'had no timer', function()
      local at = listed and uint(tonumber(listed) * 1000 + 0.5) or first_deadline(job)
        or uint(call('HGET', job.key, 'since'))
      -- Its old timer has its place among those that are due together.
      if not string.find(timer, '^%d+') or string.sub(timer, 15) ~= job.id then return schedule(job, job.phase, at) end
      set_timer(timer, at)
      buffer('ZADD', K.scheduled .. job.queue, format('%.3f', at / 1000), job.id)
    end
  end
end

local function waiting_problem(job)
  local problem, repair = waits_problem(job)
  if problem or not first_deadline(job) then return problem, repair end
  return timer_problem(job)
end

local function parked_problem(job)
  local group = call('HGET', job.key, 'group') or ''
  if is_in_list(K.parked .. group, job.id) == false then
    return 'was in no list', function()
      undefer(job)
      make_ready(job, true)
    end
  end
  return group_problem(job.queue, group)
end

local function callback_problem(job, id)
  local state = call('HGET', K.batch .. id, 'state')
  if state == 'complete' then
    return 'still waited for its batch, which was complete', function()
      release_dependent(dependent_of('/' .. id, job.id))
    end
  elseif not is_under_way(state) then
    return 'still waited for its batch, which was gone', function() cancel(job, 'canceled with its batch') end
  end
  local f = call('HMGET', K.batch .. id, 'on_dead')
  if state == 'sealed' and call('EXISTS', K.batch .. id .. '/pending') == 0
    and (f[1] == 'continue' or call('EXISTS', K.batch .. id .. '/dead') == 0) then
    return 'still waited for its batch, whose jobs had ended', function() complete_if_done(id) end
  end
end

-- A parent can end without telling its dependents: an RQ tool deleted or canceled it, or RQ's worker ran it.
-- Only the first ten parents are checked. The others move up as those finish.
local function parent_problem(job)
  local parents = words(call('HGET', job.key, 'after'))
  if not parents[1] then return 'waited for nothing', function() release_dependent(job, '') end end
  for i = 1, math.min(#parents, 10) do
    local parent = parents[i]
    if split_reference(parent) then return end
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
  if get_metadata(job, 'handlers_due') then
    return 'had died, and its on_failure was not enqueued', function() enqueue_handlers(job, handlers_of(job)) end
  end
  local listed = call('ZSCORE', K.failed .. job.queue, job.id)
  if listed and call('ZSCORE', K.dead .. cause_of(job), job.id) and call('SISMEMBER', K.causes, cause_of(job)) == 1 then
    return
  end
  return 'was in no list', function()
    list_dead_letter(job, listed and tonumber(listed) > NEVER and uint((listed - NEVER) * 1000) or now)
  end
end

local function registry_problem(job)
  if STATUS[job.phase] ~= 'deferred' or call('ZSCORE', K.deferred .. job.queue, job.id) then return end
  return 'was in no list', function()
    buffer('ZADD', K.deferred .. job.queue, job.phase == 'after' and 'inf' or now_text, job.id)
  end
end

-- A job from RQ's client that is in no list may have been taken out on purpose. One from the direct call was not.
local function direct_call_problem(job)
  local scheduled = K.scheduled .. job.queue
  local is_lost = job.status == 'queued' and is_in_list(K.queue .. job.queue, job.id) == false
    or job.status == 'scheduled' and not call('ZSCORE', scheduled, job.id)
    or job.status == 'deferred' and not call('ZSCORE', K.deferred .. job.queue, job.id)
  if not is_lost then return end
  return 'was in no list', function()
    local f = call('HMGET', job.key, 'created_at', 'data')
    local _, request = pcall(cjson.decode, f[2] or '')
    local delay = type(request) == 'table' and type(request.delay) == 'number' and uint(request.delay * 1000) or 0
    call('SADD', K.queues, K.queue .. job.queue)
    call('ZADD', scheduled, format('%.3f', (stamp_to_microseconds(f[1]) or 0) / 1e6 + delay / 1000), job.id)
    call('HSET', job.key, 'status', 'scheduled')
  end
end

-- For a job that an RQ tool canceled before its import. An old RQ app may share the Redis, and its jobs are its own.
local function unerased_problem(job)
  local data = erased_call(job)
  if call('HSTRLEN', job.key, 'data') == #data and call('HGET', job.key, 'data') == data then return end
  if not is_served(job.queue, {}) or call('HEXISTS', job.key, 'cron') == 1 then return end
  return 'was canceled with an RQ tool, and still had its arguments', function() erase_arguments(job) end
end

local PHASE_CHECKS = {
  ready = ready_problem, running = run_problem, delayed = timer_problem, backoff = timer_problem,
  parked = parked_problem, after = parent_problem, waiting = waiting_problem, dead = dead_letter_problem,
}

-- RQ's `delete` knows nothing of a job's steps and attempts.
local function check_remains(id, found)
  if call('EXISTS', K.job .. id) == 1 or call('EXISTS', K.steps .. id, K.attempts .. id) == 0 then return end
  found(id, '', '', 'job ' .. id .. ' was deleted, and its steps or attempts were not',
    function() forget_related(id, nil, true) end)
end

local function check_job(id, found)
  local job = load(id)
  if not job then return end
  local function check(problem_of)
    flush()
    local problem, repair = problem_of(job)
    if problem then found(id, job.queue, job.phase or '', 'job ' .. id .. ' ' .. problem, repair) end
  end
  if not job.phase then
    if job.status == 'canceled' then return check(unerased_problem) end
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
