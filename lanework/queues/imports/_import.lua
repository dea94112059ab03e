-- Imports one job that RQ's client or the direct call stored. A worker has read the job and made a plan (rq/plans.py)
-- with its task, lane and options. This prepares the hash, and then enqueue/_admission.lua admits it like any other.
-- Invariants:
--   No producer is there to hear a refusal, so a refused job becomes a dead letter or is canceled, in no lane.
--   A job waits for import until it has a phase. If the script fails before that, the next import starts it again.
-- include enqueue/_admission
-- include imports/_reused_ids
-- include imports/_rq_bookkeeping
-- include imports/_unknown_tasks

-- Notes which job with this id was imported, for `awaits_import`. Further arguments are fields to write.
local function mark_imported(job, ...)
  if not job.is_listed then undefer(job) end
  call('HSETNX', job.key, 'created_at', timestamp())
  local f = call('HMGET', job.key, 'created_at', 'enqueued_at')
  set_metadata(job, 'adopted', f[1], 'imported_enqueue', f[2] or '', ...)
end

-- What every imported job needs, whether it is then accepted or refused.
local function begin_import(job, plan)
  leave_chain(job)
  free_rq_rate_slot(job)
  call('HDEL', job.key, 'unknown_since')
  job.since = format('%d', math.min(plan.since or now, now))
  mark_imported(job, 'since', job.since, 'task', job.task,
    'extra_bytes', 400 + call('HSTRLEN', job.key, 'description') + call('HSTRLEN', job.key, 'meta'))
  if plan.after then forget_rq_parents(job, plan.after) end
  if plan.stock then set_metadata(job, 'stock', plan.stock) end
end

local refusals = {}

local function refuse_as_dead_letter(job, error_name, message)
  refusals[#refusals + 1] = {job.id, error_name, message}
  job.lane = nil
  count_accepted(job)
  set_metadata(job, 'refused', '1')
  dead_letter(job, {error_name, message, ''}, false)
end

local function refuse_as_canceled(job, reason)
  job.lane, job.phase = nil, 'running' -- For this phase, `cancel` takes the job out of no list.
  count_accepted(job)
  cancel(job, reason)
end

-- Lanes and claims separate ids with spaces, so an id that RQ 2.8 and later would not accept is replaced.
local function refuse_id(job, plan)
  local bad_id, old_key = job.id, job.key
  if not job.is_listed then undefer(job) end
  job.id = 'renamed-' .. redis.sha1hex(bad_id .. timestamp())
  job.key = K.job .. job.id
  call('RENAME', old_key, job.key)
  call('HSET', job.key, 'original_id', bad_id)
  begin_import(job, plan)
  refuse_as_dead_letter(job, 'BadJobId', 'The job had an id that is not 1 to 512 letters, digits, _ and -, so it ' ..
    'was renamed. Its field original_id has the old one. A retry runs it under the new one.')
end

-- For a schedule that was taken for a single job, as rq-scheduler's own process does.
local function restore_schedule(job)
  call('HSET', job.key, 'status', 'scheduled')
  call('HDEL', job.key, 'once_at', 'fell_due')
  call('ZADD', K.schedules, uint(call('HGET', job.key, 'due') or now / 1000), job.id)
  if not job.is_listed then undefer(job) end
end

local function admit_stored(job, plan, options)
  options.after = plan.after and parents_to_wait_for(job, plan.after)
  job.was_listed = not plan.after and call('HEXISTS', job.key, 'chain') == 1
  begin_import(job, plan)
  job.lane, job.data = plan.lane, plan.data
  local fields = plan.data and {'data', plan.data} or {}
  if plan.lane then add_field(fields, 'lane', plan.lane) end
  if plan.keeps_options then add_field(fields, 'keeps_options', '1') end

  local id, refusal, other = admit(job, options, unpack(fields))
  if id == job.id then
    call('HDEL', job.key, 'due', 'once_at', 'fell_due')
  elseif id then
    set_metadata(job, 'duplicate_of', id)
    refuse_as_canceled(job, 'a duplicate of job ' .. id)
  elseif refusal == 'conflict' then
    refuse_as_dead_letter(job, 'IdempotencyConflict', 'Its idempotency key belongs to job ' .. other ..
      ", which has other arguments. Use another key, or set on_conflict='keep'.")
  elseif refusal == 'key moved' then
    refuse_as_dead_letter(job, 'IdempotencyConflict', 'Another call was taking its idempotency key. Retry it.')
  elseif refusal == 'unknown parent' or refusal == 'canceled parent' then
    refuse_as_canceled(job, reason_for_dependents(other, refusal == 'unknown parent' and 'deleted' or 'canceled'))
  else
    refuse_as_dead_letter(job, 'EndlessWait', 'Its depends_on names job ' .. other ..
      ', which may wait for it in turn.')
  end
end

-- For a job whose lane or debounce key is on another shard. Later jobs may have gone straight there since it was
-- stored. So it is sent on only if its place does not depend on when that was: it was delayed, or has been retried.
local function hand_over(job, plan, options, was_retried)
  begin_import(job, plan)
  if plan.after or get_metadata(job, 'awaited') or call('EXISTS', job.key .. ':dependents') == 1 then
    return refuse_as_dead_letter(job, 'OtherShard', 'The app has shards, so a job with a lane or a debounce takes ' ..
      "no part in RQ's depends_on. Discard it, and enqueue it with Lanework.")
  elseif not (was_retried or options.scheduled_for) then
    return refuse_as_dead_letter(job, 'OtherShard', 'The app has shards, so a job with a lane or a debounce cannot ' ..
      'keep its place when it comes this way. Enqueue with Lanework or its HTTP API. A retry puts it last in its lane.')
  end
  local data, fields = plan.data or call('HGET', job.key, 'data'), plan.stock and {'stock', plan.stock} or {}
  send(plan.address, 'job', job.id, job.queue, job.task, data, plan.lane or '', options, fields)
  if call('HEXISTS', job.key, 'counted') == 1 then tally('accepted\n' .. job.queue .. '\n' .. job.task, -1) end
  forget_related(job.id, nil, true)
  call('DEL', job.key)
  job.phase = 'handed over'
end

-- Set `job.is_listed` if the job is in the queue's ready list. The caller then takes it out, unless it is now ready.
-- Returns 'waits' if the job waits for an unknown task, or 'not repeated' if it stays finished, or else nothing.
local function import_job(job, plan, queue, longest_wait)
  local options = plan.options
  job.is_stored, options.fingerprint, options.keep_first = true, plan.fingerprint, plan.keep_first
  if repeats_finished_job(job, plan.task, options) then
    call('PERSIST', job.key)
    mark_imported(job, 'reason',
      'enqueued again at ' .. timestamp() .. ', and not run: its idempotency key still stands')
    move(job, 'finished')
    if get_metadata(job, 'erased') then erase_arguments(job) end
    return 'not repeated'
  end

  local was_retried = plan.address and call('HEXISTS', job.key, 'actions') == 1
  reset_job(job, queue, plan.task)
  if not is_job_id(job.id) then
    refuse_id(job, plan)
  elseif plan.is_schedule then
    restore_schedule(job)
  elseif waits_for_unknown_task(job, plan, longest_wait) then
    return 'waits'
  elseif plan.refusal then
    begin_import(job, plan)
    refuse_as_dead_letter(job, unpack(plan.refusal))
  elseif plan.address then
    hand_over(job, plan, options, was_retried)
  else
    admit_stored(job, plan, options)
  end
end
