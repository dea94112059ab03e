-- RQ's client may use an id again, and then writes the new job over the hash of the earlier one.
-- Invariant: once the new job is imported, nothing of the earlier one is left in the hash, a lane or an index.
-- include claims/_endings

-- Lanework's own fields. An earlier job may have left them, and whoever wrote the hash may have made them up.
local OWN_FIELDS = {
  'lane', 'timer', 'result', 'result_error', 'error', 'message', 'reason', 'exc_info', 'ended_at', 'cancel',
  'failures', 'crashes', 'lapses', 'isolate', 'cursor', 'extra_bytes', 'progress_done', 'progress_total', 'stock',
  'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'batch', 'scheduled_for', 'refused', 'operation',
  'batches', 'after', 'not_before', 'duplicate_of', 'unjoined', 'keeps_options', 'opened', 'snoozes', 'outages',
  'suspects', 'lost_with', 'tried', 'stopping', 'timer_base', 'reads', 'erased', 'headers', 'run_timeout', 'expires_at',
  'begun', 'watched', 'subqueue', 'chunk', 'chunk_size', 'cancel_later', 'debounce', 'first_call', 'last_call',
  'replaced', 'shared', 'progress_message', 'waits', 'waiting_since', 'woke_at', 'outputs', 'failure', 'handled',
  'handler', 'handlers_due', 'actions', 'logs', 'read_on', 'callback_of',
}

-- True if the earlier job has finished, and its idempotency key still stands for the same work.
local function repeats_finished_job(job, task, options)
  if job.phase ~= 'finished' then return false end
  if not options.idempotency_key then
    -- An erased job has lost the text of its key, but not the key's record.
    return get_metadata(job, 'erased') and not is_overwritten(job) and has_finished(job.id)
  end
  local owner, conflicts = check_key(key_digest(task, options.idempotency_key), options)
  return owner == job.id and not conflicts
end

-- The earlier job's call has been overwritten, so if it has not ended it can only be canceled.
local function remove_earlier_job(job)
  if not has_ended(job) then
    -- Or `cancel` would take the id out of the ready list, where the new job needs it.
    if job.phase == 'ready' then job.phase = 'running' end
    cancel(job, 'replaced by a job with the same id')
  end
  buffer('ZREM', rq_registry_key(job.phase, job.queue), job.id)
  for _, field in ipairs({'lane', unpack(SEARCHED)}) do
    local value = call('HGET', job.key, field)
    if value then buffer('ZREM', K.search, search_entry(field, value, job.id)) end
  end
  forget_attempts(job.id)
  call('UNLINK', K.steps .. job.id, K.results .. job.id)
  job.phase, job.status = nil, job.is_listed and 'queued' or 'deferred'
  call('HDEL', job.key, 'phase', 'counted', 'unknown_since')
  call('HSET', job.key, 'status', job.status)
end

-- Leaves in the hash only what the producer wrote, and the job's place in a chain of imports/_unknown_tasks.lua.
local function reset_job(job, queue, task)
  if job.phase then remove_earlier_job(job) end
  call('PERSIST', job.key)
  call('HDEL', job.key, 'started_at', unpack(OWN_FIELDS))
  call('HSET', job.key, 'origin', queue)
  job.queue, job.task, job.lane, job.subqueue = queue, task, nil, nil
end
