-- The three ways in which a job ends (`finish`, `dead_letter` and `cancel`), and the retry of a dead letter.
-- Each ending releases the next job of the lane by calling `leave_lane`, in lanes/_lane_heads.lua.
-- Invariants:
--   A job that ends leaves its lane in the same call, unless it is a dead letter that holds the lane.
--   A finished or canceled job enters the history, leaves its batches and tells its dependents.
--   Each ending wakes the callers that wait for the job in result(), and the jobs that wait for it in a call.
--   A canceled job has no arguments, and nor has one that finished with a result_ttl of 0.
-- include lanes/_lanes
-- include enqueue/_idempotency
-- include history/_history
-- include limits/_limits
-- include imports/_rq_results
-- include batches/_batches
-- include history/_attempts
-- include jobs/_erasure
-- include jobs/_actions
-- include schedules/_runs
-- include workflows/_calls
-- include workflows/_failure_handlers
-- hot: finish

-- How long the history keeps a job that was erased.
local ERASED_TTL = 86400000

local function stop_reading(job)
  note_reader_ended()
  if KEYS[2] then stop_reading_elsewhere(job) end
end

-- Keeps what must outlast a finished job: its idempotency key, and its result for the jobs that will read it.
-- Returns the bytes that the job takes besides its payload and result, whether it has dependents, its batches,
-- whether it was called or has waits, and its schedule.
local function keep_after_finish(job, outcome, result)
  local READER_BYTES = 130
  local key, extra_bytes = job.idempotency_key, job.extra_bytes
  if key == nil then key, extra_bytes = unpack(call('HMGET', job.key, 'idempotency_key', 'extra_bytes')) end
  extra_bytes = extra_bytes and uint(extra_bytes) or 0
  if key then keep_key(key_digest(job.task, key), job.id, outcome.idempotency_ttl) end
  if job.has_metadata == COMMON then return extra_bytes end

  local has_dependents, batch_ids, reads, is_watched, debounce, is_called, waits, tick_of =
    unpack(call('HMGET', job.key, 'awaited', 'batches', 'reads', 'watched', 'debounce', 'called', 'waits', 'tick_of'))
  if debounce then free_debounce_key(job, debounce) end
  if is_watched then wake_callers(job) end
  forget_expiry(job)
  batch_ids = batch_ids and words(batch_ids)
  if batch_ids then keep_for_callbacks(job.id, batch_ids, #result) end
  local readers = (has_dependents or batch_ids) and call('ZCARD', K.readers .. job.id) or 0
  any_kept = any_kept or readers > 0 and result ~= ''
  if reads then stop_reading(job) end
  return extra_bytes + readers * READER_BYTES, has_dependents, batch_ids, is_called or waits, tick_of
end

local function finish(job, outcome, result)
  local details, extra_bytes = outcome.details, 0
  local has_dependents, batch_ids, is_in_workflow, tick_of
  if details.result_error then set_metadata(job, 'result_error', details.result_error) end
  if details.rq_result then rq_finished(job, details.rq_result) end
  if job.has_metadata then
    extra_bytes, has_dependents, batch_ids, is_in_workflow, tick_of = keep_after_finish(job, outcome, result)
  end
  local keeps_nothing = outcome.result_ttl == 0
  if result == '' or keeps_nothing then
    move(job, 'finished', 'ended_at', timestamp())
  else
    move(job, 'finished', 'ended_at', timestamp(), 'result', result)
  end
  if job.lane then leave_lane(job) end
  if tick_of then end_schedule_run(job, tick_of) end
  if is_in_workflow then
    tell_callers(job, record_of_result(job.id, result, details.result_error))
    drop_waits(job)
  end
  if keeps_nothing then
    erase_finished(job, result, details.result_error)
    add_to_history(job, ERASED_TTL, call('HSTRLEN', job.key, 'data'), false)
  else
    add_to_history(job, outcome.result_ttl, outcome.payload_size + extra_bytes + #result, result ~= '')
  end
  count('finished', job)
  if has_dependents then
    queue_dependents(job.id)
    tell_dependents()
  end
  for i = 1, batch_ids and #batch_ids or 0 do leave_batch(batch_ids[i], job.id, 'finished') end
end

local function dead_letter(job, failure, holds_lane)
  record_attempt(job, 'dead', failure)
  local handlers = handlers_of(job)
  if handlers[1] then set_metadata(job, 'handlers_due', '1') end
  move(job, 'dead', 'ended_at', timestamp(), 'exc_info', exc_info_of(failure))
  rq_failed(job, failure)
  list_dead_letter(job, now)
  index(job, 'lane', job.lane)
  if holds_lane and heads_lane(job) then hold_lane(job.lane) else leave_lane(job) end
  count('dead', job)
  if get_metadata(job, 'watched') then wake_callers(job) end
  move_in_batches(job, '/pending', '/dead')
  if get_metadata(job, 'called') then tell_callers(job) end
  if get_metadata(job, 'tick_of') then end_schedule_run(job, get_metadata(job, 'tick_of')) end
  if handlers[1] then enqueue_handlers(job, handlers) end
end

-- Whether something may have made up for a dead letter's failure, so that only a forced retry may run it again.
local function is_handled(job)
  return get_metadata(job, 'handled') or get_metadata(job, 'handlers_due')
end

-- Its count of attempts and its age start again. The record of its runs, its steps and its checkpoint stay.
local function retry_dead_letter(job)
  unlist_dead_letter(job)
  move_in_batches(job, '/dead', '/pending')
  if get_metadata(job, 'refused') then return rq_retried(job) end
  call('HDEL', job.key, 'failures', 'crashes', 'lapses', 'unknown_since', 'ended_at', 'exc_info', 'begun')
  if heads_lane(job) then make_ready(job, false, 'since', now_text) else enter_queue(job, 'since', now_text) end
end

-- For a job in any phase but finished or canceled. A running job's claim must be released first.
-- An `inherited` reason already names the job at the top of a chain, and is passed down as it is.
-- batches/_dependents.lua declares this function, because the two call each other.
function cancel(job, reason, inherited)
  local phase, debounce = job.phase, get_metadata(job, 'debounce')
  if debounce then free_debounce_key(job, debounce) end
  if phase == 'ready' then unlist_ready(job) end
  if phase == 'lane' and job.lane then remove_follower(job) end
  if phase == 'parked' then unpark(job) end
  if phase == 'dead' then unlist_dead_letter(job) end
  if phase == 'after' then stop_waiting(job) end
  if STATUS[phase] == 'deferred' or job.subqueue then undefer(job) end
  if STATUS[phase] == 'scheduled' then unschedule(job) end
  local key = get_metadata(job, 'idempotency_key')
  if key then free_key(key_digest(job.task, key), job.id) end
  move(job, 'canceled', 'ended_at', timestamp(), 'reason', reason)
  leave_lane(job)
  if get_metadata(job, 'waits') then drop_waits(job) end
  if get_metadata(job, 'tick_of') then end_schedule_run(job, get_metadata(job, 'tick_of')) end
  if get_metadata(job, 'called') then tell_callers(job) end
  local batch_ids = words(get_metadata(job, 'batches'))
  keep_for_callbacks(job.id, batch_ids)
  erase_arguments(job)
  add_to_history(job, ERASED_TTL, call('HSTRLEN', job.key, 'data') + uint(get_metadata(job, 'extra_bytes')), false)
  count('canceled', job)
  forget_expiry(job)
  if get_metadata(job, 'watched') then wake_callers(job) end
  if get_metadata(job, 'reads') then stop_reading(job) end
  for _, id in ipairs(batch_ids) do leave_batch(id, job.id, 'canceled') end
  if get_metadata(job, 'awaited') then
    queue_dependents(job.id, inherited and reason or reason_for_dependents(job.id, reason))
    tell_dependents()
  end
end

-- For a debounced job whose parent has ended, with the `reason` if that was canceled. batches/_dependents.lua
-- declares it. A newer call waited only for the parent's run. A job that the parent replaced ends as the parent did.
function follow_debounced_parent(job, parent, reason)
  if not get_metadata(job, 'replaced') then return release_dependent(job, '') end
  if reason ~= '' then return cancel(job, reason, true) end
  local result, result_error, erased, started_at =
    unpack(try('HMGET', K.job .. parent, 'result', 'result_error', 'erased', 'started_at'))
  if started_at then call('HSET', job.key, 'started_at', started_at) end
  flush()
  local kept_until = call('ZSCORE', K.finished .. job.queue, parent)
  local ttl = erased and 0 or kept_until and math.max(uint(kept_until) * 1000 - now, 1) or ERASED_TTL
  undefer(job)
  call('HDEL', job.key, 'after')
  local outcome = {details = {result_error = result_error}, result_ttl = ttl}
  outcome.payload_size = call('HSTRLEN', job.key, 'data')
  finish(job, outcome, result or '')
end

-- Asks the job's worker to stop it. The job ends canceled when its run is acknowledged.
-- A chunk is not stopped for one of its jobs. That job is canceled only if it would have run again.
local function cancel_running(job, reason)
  if call('HEXISTS', job.key, 'chunk') == 1 then return set_metadata(job, 'cancel_later', reason) end
  set_metadata(job, 'cancel', reason)
  call('SADD', K.canceling, job.id)
end

-- RQ's tools change `status` alone. Their cancel is honoured, and so is their requeue of a dead letter that is not
-- handled. Anything else is undone.
local function reconcile(job)
  if job.status == STATUS[job.phase] then return end
  call('PERSIST', job.key)
  if job.status == 'canceled' and job.phase == 'running' then
    cancel_running(job, 'canceled with an RQ tool')
  elseif job.status == 'canceled' and not has_ended(job) then
    cancel(job, 'canceled with an RQ tool')
  elseif job.status == 'queued' and job.phase == 'dead' and not is_handled(job) then
    record_action(job, 'retry', 'an RQ tool')
    retry_dead_letter(job)
  else
    move(job, job.phase)
    if job.phase == 'dead' then list_dead_letter(job, uint(call('ZSCORE', K.dead .. cause_of(job), job.id) or now)) end
    -- RQ's `job.save()` writes back the arguments too.
    if job.phase == 'canceled' or get_metadata(job, 'erased') then erase_arguments(job) end
  end
end
