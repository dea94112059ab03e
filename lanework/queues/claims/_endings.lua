-- The three ways a job ends (finished, canceled, dead letter), and the way back for a dead letter.
-- include lanes/_lanes
-- include enqueue/_idempotency
-- include claims/_finish
-- include limits/_limits
-- include imports/_rq_results
-- include batches/_batches
-- include history/_attempts

local DAY = 86400000
-- RQ's tools drop registry entries whose score has passed, so those that must stay lie far ahead.
local NEVER = 1e10

-- For a job that may have a key, dependents or batches.
local function finish_fully(job, result, bytes, keep, keep_key_for)
  local f = job.more and call('HMGET', job.key, 'idempotency_key', 'extra_bytes', 'awaited', 'batches', 'reads') or {}
  if f[1] then keep_key(key_digest(job.task, f[1]), job.id, keep_key_for) end
  local batch_ids = f[4] and words(f[4])
  if batch_ids then keep_for_callbacks(job.id, batch_ids, #result) end
  local readers = (f[3] or f[4]) and call('ZCARD', K.readers .. job.id) or 0
  any_kept = any_kept or readers > 0 and result ~= ''
  if f[5] then note_reader_ended() end
  finish(job, result, bytes + whole(f[2]) + readers * 130, keep)
  count('finished', job)
  if f[3] then
    queue_dependents(job.id)
    tell_dependents()
  end
  if batch_ids then
    for _, id in ipairs(batch_ids) do leave_batch(id, job.id, 'finished') end
  end
end

local function cause_of(job)
  return job.queue .. '\n' .. job.task .. '\n' .. (get_metadata(job, 'error') or '')
end

local function list_dead_letter(job, at)
  batch('ZADD', K.failed .. job.queue, format('%.3f', NEVER + at / 1000), job.id)
  call('ZADD', K.dead .. cause_of(job), format('%d', at), job.id)
  call('SADD', K.causes, cause_of(job))
end

local function dead_letter(job, failure, holds_lane)
  record_attempt(job, 'dead', failure)
  move(job, 'dead', 'ended_at', timestamp(), 'exc_info', exc_info_of(failure))
  if get_metadata(job, 'adopted') then rq_failed(job, failure) end
  list_dead_letter(job, now)
  index(job, 'lane', job.lane)
  if holds_lane and heads_lane(job) then hold_lane(job.lane) else leave_lane(job) end
  count('dead', job)
  move_in_batches(job, '/pending', '/dead')
end

local function unbury(job)
  local cause = cause_of(job)
  batch('ZREM', K.failed .. job.queue, job.id)
  call('ZREM', K.dead .. cause, job.id)
  if call('EXISTS', K.dead .. cause) == 0 then call('SREM', K.causes, cause) end
  if heads_lane(job) then release_hold(job.lane) end
end

-- Attempts and age start again. History, steps and the cursor stay.
local function retry_dead_letter(job)
  unbury(job)
  move_in_batches(job, '/dead', '/pending')
  if get_metadata(job, 'refused') then return rq_retried(job) end
  call('HDEL', job.key, 'failures', 'crashes', 'lapses', 'unknown_since', 'ended_at', 'exc_info')
  if heads_lane(job) then make_ready(job, false, 'since', now_text) else enter_queue(job, 'since', now_text) end
end

-- For a job in any phase but finished or canceled. A running job's claim must be released first.
-- An `inherited` reason already names the job at the top of a chain, and is passed down as it is.
function cancel(job, reason, inherited)
  local phase = job.phase
  if phase == 'ready' then unlist(K.queue .. job.queue, job.id) end
  if phase == 'lane' and job.lane then remove_follower(job) end
  if phase == 'parked' then unpark(job) end
  if phase == 'dead' then unbury(job) end
  if phase == 'after' then stop_waiting(job) end
  if STATUS[phase] == 'deferred' then undefer(job) end
  if STATUS[phase] == 'scheduled' then unschedule(job) end
  local key = get_metadata(job, 'idempotency_key')
  if key then free_key(key_digest(job.task, key), job.id) end
  move(job, 'canceled', 'ended_at', timestamp(), 'reason', reason)
  leave_lane(job)
  remember(job, DAY, call('HSTRLEN', job.key, 'data') + whole(get_metadata(job, 'extra_bytes')), false)
  count('canceled', job)
  if get_metadata(job, 'reads') then note_reader_ended() end
  for _, id in ipairs(words(get_metadata(job, 'batches'))) do leave_batch(id, job.id, 'canceled') end
  if get_metadata(job, 'awaited') then
    queue_dependents(job.id, inherited and reason or reason_for_dependents(job.id, reason))
    tell_dependents()
  end
end

-- Stock RQ's tools change `status` alone. Their cancel and requeue are honoured; anything else is undone.
local function reconcile(job)
  if job.status == STATUS[job.phase] then return end
  call('PERSIST', job.key)
  local ended = job.phase == 'finished' or job.phase == 'canceled'
  if job.status == 'canceled' and job.phase == 'running' then
    set_metadata(job, 'cancel', 'canceled with an RQ tool')
    call('SADD', K.canceling, job.id)
  elseif job.status == 'canceled' and not ended then
    cancel(job, 'canceled with an RQ tool')
  elseif job.status == 'queued' and job.phase == 'dead' then
    retry_dead_letter(job)
  else
    move(job, job.phase)
  end
end
