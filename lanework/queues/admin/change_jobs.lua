#!lua flags=allow-oom
-- Applies an operator's action to jobs.
-- Input: ARGV = the action; a random token that makes a repeated call harmless; who acts, or ''; then the ids.
--   The action is 'cancel', 'discard', 'retry' or 'force retry' (for dead letters), 'wake' (for jobs that are
--   backing off), or 'forget' (for finished and canceled jobs).
-- Output: for each id, 'done', 'missing', 'handled' for a dead letter whose retry must be forced, or
--   the status that rules the action out.
-- Errors: none.
-- include workflows/_wait_ends

local action, token, who = ARGV[1], ARGV[2], ARGV[3]

-- A job that has ended says so itself, and only a name would add to that.
local function record(job)
  if who ~= '' or action ~= 'cancel' and action ~= 'discard' then record_action(job, action, who) end
end

local function apply(job)
  local phase = job.phase
  if phase and call('HGET', job.key, 'operation') == token then return 'done' end
  local as_phase = not phase and ({queued = 'ready', scheduled = 'delayed', deferred = 'lane'})[job.status]
  if as_phase and action == 'cancel' then
    -- RQ's client wrote it and no worker has imported it yet, so it is in no lane.
    job.phase, job.lane = as_phase, false
    call('PERSIST', job.key)
    if call('HDEL', job.key, 'counted') == 0 then count('accepted', job) end
    set_metadata(job, 'adopted', call('HGET', job.key, 'created_at') or '')
    record(job)
    cancel(job, 'canceled')
  elseif action == 'cancel' and phase == 'running' then
    if call('HEXISTS', job.key, 'chunk') == 1 then return STATUS[phase] end
    record(job)
    cancel_running(job, 'canceled')
  elseif action == 'cancel' and phase and not has_ended(job) then
    record(job)
    cancel(job, 'canceled')
  elseif action == 'discard' and phase == 'dead' then
    record(job)
    cancel(job, 'discarded')
  elseif action == 'retry' and phase == 'dead' and is_handled(job) then
    return 'handled'
  elseif (action == 'retry' or action == 'force retry') and phase == 'dead' then
    record(job)
    retry_dead_letter(job)
  elseif action == 'wake' and phase == 'backoff' then
    record(job)
    make_ready(job)
    unschedule(job)
  elseif action == 'forget' and phase == job.status and has_ended(job) then
    -- Its idempotency record and its receipt stay, and so does its entry in K.history until that expires.
    delete_job(job.id, phase)
    call('UNLINK', K.readers .. job.id)
    note_forgotten(now)
    buffer('ZREM', rq_registry_key(phase, job.queue), job.id)
    return 'done'
  else
    return STATUS[phase] or job.status or 'missing'
  end
  call('HSET', job.key, 'operation', token)
  return 'done'
end

local replies = {}
for i = 4, #ARGV do
  local job = load(ARGV[i])
  replies[i - 3] = job and apply(job) or 'missing'
end
if action == 'cancel' or action == 'discard' then cancel_abandoned() end
save_history()
return done(replies)
