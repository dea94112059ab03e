#!lua flags=allow-oom
-- Makes Lanework's own of jobs that stock RQ or the direct call wrote, in their order. The unjoined jobs among
-- them join their lanes in turn: see lanes/_unjoined.lua.
-- ARGV[1]: msgpack of {queue, 'queued' or 'deferred', milliseconds to wait for an unknown task, plans}.
-- queues/stock/plans.py describes a plan. One that is out of date is skipped.
-- Returns {how many jobs moved, {ids that were enqueued again and do not run, as their key still stands}}.
-- include claims/_endings
-- include imports/_unknown_tasks
-- include imports/_rq_due

local queue, where, patience, plans = unpack(cmsgpack.unpack(ARGV[1]))

-- Left by an earlier job with this id, or by whoever wrote the hash.
local OWN_FIELDS = {
  'lane', 'timer', 'result', 'result_error', 'error', 'message', 'reason', 'exc_info', 'ended_at', 'cancel',
  'failures', 'crashes', 'lapses', 'isolate', 'cursor', 'extra_bytes', 'progress_done', 'progress_total', 'stock',
  'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'batch', 'scheduled_for', 'refused', 'operation',
  'batches', 'after', 'not_before', 'duplicate_of', 'unjoined', 'keeps_options', 'opened', 'snoozes', 'outages',
  'suspects', 'lost_with', 'tried', 'stopping', 'timer_base',
}
local moved, not_repeated = 0, {}

-- The earlier job's call has been overwritten, so one that has not ended can only be canceled.
local function retire_earlier(job)
  if job.phase ~= 'finished' and job.phase ~= 'canceled' then
    if job.phase == 'ready' then job.phase = 'running' end -- so that the list is left as it is
    cancel(job, 'replaced by a job with the same id')
  end
  batch('ZREM', registry(job.phase, job.queue), job.id)
  for _, field in ipairs({'lane', unpack(SEARCHED)}) do
    local value = call('HGET', job.key, field)
    if value then batch('ZREM', K.search, search_entry(field, value, job.id)) end
  end
  forget_attempts(job.id)
  call('UNLINK', K.steps .. job.id, K.results .. job.id)
  call('HDEL', job.key, 'phase', 'counted', 'unknown_since')
  call('HSET', job.key, 'status', where)
  job.status = where
end

-- RQ holds back the jobs over a rate_limit until one of its workers frees a slot. They must not wait for ever.
local function free_rate_slot(job)
  local name = call('HGET', job.key, 'rate_limit_key')
  local limit = name and K.rate_limit .. name
  if not limit or redis.pcall('ZREM', limit .. ':allowed', job.id) ~= 1 then return end
  for _ = 1, 100 do
    local id = redis.pcall('ZPOPMIN', limit .. ':rate_limited')[1]
    local waiting = id and load(id)
    if not id then return end
    if waiting and waiting.status == 'rate_limited' then
      call('ZADD', limit .. ':allowed', floor(now / 1000), id)
      return offer(waiting.key, id, waiting.queue)
    end
  end
end

local function record_import(job, ...)
  call('HSETNX', job.key, 'created_at', timestamp())
  local f = call('HMGET', job.key, 'created_at', 'enqueued_at')
  set_metadata(job, 'adopted', f[1], 'adopted_enqueue', f[2] or '', ...)
end

local function take_over(job, plan)
  leave_chain(job)
  free_rate_slot(job)
  if where == 'deferred' then undefer(job) end
  call('HDEL', job.key, 'unknown_since')
  job.since = format('%d', math.min(plan.since or now, now))
  record_import(job, 'since', job.since, 'task', job.task,
    'extra_bytes', 400 + call('HSTRLEN', job.key, 'description') + call('HSTRLEN', job.key, 'meta'))
  -- Or a stock worker that ran a parent would enqueue the job a second time.
  for _, parent in ipairs(plan.after or {}) do redis.pcall('SREM', K.job .. parent .. ':dependents', job.id) end
  if plan.after then call('DEL', K.job .. ':' .. job.id .. ':dependencies') end
  if plan.stock then set_metadata(job, 'stock', plan.stock) end
  if call('HSETNX', job.key, 'counted', '1') == 1 then count('accepted', job) end
end

local function refuse(job, plan, error_name, message)
  take_over(job, plan)
  set_metadata(job, 'refused', '1')
  dead_letter(job, {error_name, message, ''}, false)
end

local function drop(job, plan, reason)
  take_over(job, plan)
  job.phase = 'running' -- it is in no list or lane
  cancel(job, reason)
end

-- A parent that is gone counts as finished, as it does for RQ, unless it was deleted while this job waited.
-- Deleting a job takes RQ's set of its dependents along, and leaving the history does not.
local function parents_to_wait_for(job, ids)
  local parents = {}
  for _, id in ipairs(ids) do
    local was_awaited = redis.pcall('SISMEMBER', K.job .. ':' .. job.id .. ':dependencies', id) == 1
    local deleted = was_awaited and redis.pcall('SISMEMBER', K.job .. id .. ':dependents', job.id) == 0
    if deleted or select(2, parent_state(id)) ~= 'unknown' then parents[#parents + 1] = id end
  end
  return parents
end

-- Lanes and claims part ids by spaces, so an id that RQ itself would not take is replaced.
local function refuse_id(job, plan)
  local strange, key = job.id, job.key
  if where == 'deferred' then undefer(job) end
  job.id = 'renamed-' .. redis.sha1hex(strange .. timestamp())
  job.key = K.job .. job.id
  call('RENAME', key, job.key)
  call('HSET', job.key, 'original_id', strange)
  refuse(job, plan, 'BadJobId', 'The job had an id that is not 1 to 512 letters, digits, _ and -, so it was ' ..
    'renamed. Its field original_id has the old one. A retry runs it under the new one.')
end

local function save_options(job, plan)
  call('HDEL', job.key, 'due', 'once_at', 'fell_due')
  if plan.keeps_options then call('HSET', job.key, 'keeps_options', '1') end
  if plan.lane then call('HSET', job.key, 'lane', plan.lane) end
  for name, value in pairs(plan.options) do set_metadata(job, name, value) end
  for _, name in ipairs(SEARCHED) do index(job, name, plan.options[name]) end
end

-- Gives the job its phase, and saves the further arguments in the same write. Returns 'stays' as `import_jobs` does.
local function place(job, parents, ...)
  if wait_for(job, parents, ...) then
    index(job, 'lane', job.lane)
  elseif where == 'deferred' then
    enter_queue(job, ...)
  elseif job.lane and waits_its_turn(job, job.heard, ...) then
    return
  elseif job.lane and not join_lane(job) then
    defer(job, 'lane', ...)
  else
    move(job, 'ready', 'ready', job.since, ...)
    return 'stays'
  end
end

-- Returns 'stays' for a job that keeps its place in the ready list, 'waits' if it is set aside, else nothing.
local function import_jobs(job, plan)
  local key = plan.options.idempotency_key
  local digest = key and key_digest(plan.task, key)
  local owner, fingerprint
  if digest then owner, fingerprint = key_owner(digest) end
  local differs = owner and fingerprint ~= '' and fingerprint ~= plan.fingerprint and not plan.keep_first
  if owner == job.id and job.phase == 'finished' and not differs then
    if where == 'deferred' then undefer(job) end
    call('PERSIST', job.key)
    not_repeated[#not_repeated + 1] = job.id
    record_import(job, 'reason', 'enqueued again at ' .. timestamp() .. ', and not run: its idempotency key still stands')
    return move(job, 'finished')
  end
  if job.phase then
    if owner == job.id and job.phase ~= 'finished' then owner = nil end
    retire_earlier(job)
  end
  call('PERSIST', job.key)
  call('HDEL', job.key, unpack(OWN_FIELDS))
  call('HSET', job.key, 'origin', queue)
  job.queue, job.task, job.lane = queue, plan.task, nil

  if #job.id > 512 or not string.find(job.id, '^[A-Za-z0-9_-]+$') then return refuse_id(job, plan) end
  if plan.is_schedule then
    -- rq-scheduler's own process took a schedule for a job.
    call('HSET', job.key, 'status', 'scheduled')
    call('HDEL', job.key, 'once_at', 'fell_due')
    call('ZADD', K.schedules, whole(call('HGET', job.key, 'due') or now / 1000), job.id)
    if where == 'deferred' then undefer(job) end
    return
  end
  if plan.waits_in then
    call('HSETNX', job.key, 'unknown_since', now_text)
    if now - whole(call('HGET', job.key, 'unknown_since')) < patience then
      call('HSET', job.key, 'task', job.task, 'error', plan.refusal[1], 'message', plan.refusal[2])
      wait_for_task(job, plan.waits_in)
      return 'waits'
    end
  end
  if plan.refusal then return refuse(job, plan, unpack(plan.refusal)) end
  local chain = chain_ahead(job, plan.chains)
  if chain then
    wait_for_task(job, chain)
    return 'waits'
  end

  if owner and differs then
    return refuse(job, plan, 'IdempotencyConflict', 'Its idempotency key belongs to job ' .. owner ..
      ", which has other arguments. Use another key, or set on_conflict='keep'.")
  elseif owner and owner ~= job.id then
    set_metadata(job, 'duplicate_of', owner)
    return drop(job, plan, 'a duplicate of job ' .. owner)
  end

  local parents = parents_to_wait_for(job, plan.after or {})
  local objection, parent = refusal_to_wait(job, parents)
  if objection == 'unknown parent' or objection == 'canceled parent' then
    return drop(job, plan, reason_for_dependents(parent, objection == 'unknown parent' and 'deleted' or 'canceled'))
  elseif objection then
    return refuse(job, plan, 'EndlessWait', 'Its depends_on names job ' .. parent .. ', which may wait for it in turn.')
  end

  job.was_listed = call('HEXISTS', job.key, 'chain') == 1 and not plan.after
  take_over(job, plan)
  job.lane = plan.lane
  save_options(job, plan)
  if digest then take_key(digest, job.id, plan.fingerprint) end
  if plan.data then return place(job, parents, 'data', plan.data) end
  return place(job, parents)
end

local function is_current(job, plan)
  return plan and plan.seen == redis.sha1hex(call('HGET', job.key, 'created_at') or '')
end

-- The time of the earliest job that has fallen due and is still in no ready list, once this round has let some in.
local horizon
local function first_overdue()
  if horizon then return horizon end
  horizon = math.huge
  if fire_timers_by(now, 200, open_limiter) then
    flush()
    horizon = tonumber(call('ZRANGE', K.due, 0, 0, 'WITHSCORES')[2]) or horizon
  end
  if tell_dependents() then horizon = math.min(horizon, releasing_since() or horizon) end
  local rq_job = due_in_order(queue)[1]
  horizon = math.min(horizon, rq_job and rq_job.at or horizon)
  return horizon
end

-- Returns 'stays' for a job that keeps its place in the ready list, and 'stop' for one that must wait a round.
local function take_listed(id, plan)
  local job = load(id)
  if not job then return 'stays' end
  if not must_be_imported(job) then
    -- Later jobs must not join the lane of a dead letter that an RQ tool has requeued.
    if not (job.lane and job.phase == 'dead' and job.status == 'queued') or heads_lane(job) then return 'stays' end
    reconcile(job)
    return
  end
  local is_rq_job = awaits_import(job)
  if is_rq_job and not is_current(job, plan) then return 'stop' end
  moved, ringing[queue] = moved + 1, true
  if job.status == 'canceled' then
    if not is_rq_job then reconcile(job) end
    return
  end
  if not is_rq_job or plan.lane then
    local heard, overdue = heard_at(job), first_overdue()
    if overdue <= heard then return 'stop' end
    job = load(id) -- It may have had a timer, if a producer has used its id again.
    job.heard = heard
  end
  if is_rq_job then return import_jobs(job, plan) end
  return reach(job) and 'stays'
end

local function import_list()
  local by_id, list, field = {}, K.queue .. queue, 'last_stranger:' .. queue
  for _, plan in ipairs(plans) do by_id[plan.id] = plan end
  local ids, seen = call('LRANGE', list, 0, IMPORT_WINDOW - 1), {}
  local last, has_seen_all = call('HGET', K.settings, field), #ids < IMPORT_WINDOW
  for _, id in ipairs(ids) do
    local fate = take_listed(id, by_id[id])
    if fate == 'stop' then
      has_seen_all = false
      break
    end
    if fate ~= 'stays' then call('LREM', list, 1, id) end
    seen[id] = true
  end
  -- Any other that is named now was added in this call, behind the ids that were read.
  local named = call('HGET', K.settings, field)
  if named and (seen[named] or has_seen_all and named == last) then call('HDEL', K.settings, field) end
  if call('EXISTS', K.unjoined) == 0 then call('HDEL', K.settings, 'reached:' .. queue) end
end

if where == 'deferred' then
  for _, plan in ipairs(plans) do
    local job = load(plan.id)
    local waiting = job and job.status == 'deferred' and awaits_import(job)
    if waiting and is_current(job, plan) and import_jobs(job, plan) ~= 'waits' then moved = moved + 1 end
    flush()
  end
else
  import_list()
end
if moved > 0 then stamp_format() end
save_history()
return done({moved, not_repeated})
