-- The one way in which a job is admitted, whoever sent it. `admit` checks the job, writes it, places it and counts it.
--
-- Enqueues, batch callbacks and the ticks of Lanework's own schedules call `admit_new`. Other jobs are stored before
-- their lane and key are known, since only a worker can fill in their task's templates. The direct call and the ticks
-- of rq-scheduler's schedules pass `check_queue` as they store one, and RQ's clients pass no check. Importing such a
-- job admits it with `is_stored` set, which runs all the other steps. A failure handler is only `accept`ed.
--
-- Invariants:
--   Every check comes before the job's first write, because Redis does not roll back.
--   One command writes the job's phase, lane and options, so a job that has a phase is whole.
--   To admit a job again, after a lost reply, changes nothing.
-- include enqueue/_queue_checks
-- include enqueue/_idempotency
-- include batches/_membership
-- include debounce/_debounce
-- include scripting/_timestamps
-- include shards/keys/_fences
-- hot: check_options add_field apply_options link_job place_job count_accepted accept admit admit_new

-- For a job whose idempotency key belongs to `owner`. That job stands for this one, in its batches too.
local function use_key_owner(job, options, owner)
  if options.callback_of then return nil, 'callback taken', owner end
  if job.batch_ids then
    local refusal, detail = add_existing_to_batches(owner, job.batch_ids)
    if refusal then return nil, refusal, detail end
    list_in_batches(owner, job.batch_ids)
    if redis.pcall('HGET', K.job .. owner, 'phase') == 'finished' then keep_for_callbacks(owner, job.batch_ids) end
  end
  return options.receipt and keep_receipt(job.id, owner) or owner
end

-- For a debounced call for which the job `latest` stands. A repeat of the call, after a lost reply, must not undo a
-- later one. So it leaves a receipt, for longer than a producer goes on trying.
local function merge_call(job, options, latest)
  local REPEATS_END = 120000
  if not job.is_stored then
    local refusal, detail = check_queue(job, false)
    if refusal then return nil, refusal, detail end
  end
  note_callers(latest, job.batch_ids or {})
  local id, refusal, detail = use_key_owner(job, options, latest.id)
  if not id then return nil, refusal, detail end
  if job.request then keep_receipt(job.request, id) end
  if not is_outdated(job, latest) then update_call(latest, job, options) end
  if not (job.is_stored or options.receipt) then keep_receipt(job.id, id, REPEATS_END) end
  count('debounced', job)
  return id
end

-- Returns as `admit` does if the options decide the matter, and otherwise nothing. It notes on the job the
-- `batch_ids` to join, its key's `digest`, whether it `waits` for others, when it is `due` and whether it `is_delayed`.
local function check_options(job, options)
  local received = (options.receipt or options.debounce and not job.is_stored) and receipt_for(job.id)
  -- A debounced call has no idempotency key, but may name the request that made it.
  job.request = options.request_key and key_digest(job.task, options.request_key)
  received = received or job.request and receipt_for(job.request)
  if received then return received end
  if options.format and is_older_format then return nil, 'older format', '' end
  -- Workers of format 1 know only RQ's list.
  if (options.tenant or options.turn or options.priority) and not is_older_format then
    job.subqueue = subqueue_for(options)
  end

  local ended_batch
  if options.batches or options.added_by then job.batch_ids, ended_batch = batches_to_join(options) end
  if options.idempotency_key then
    job.digest = key_digest(job.task, options.idempotency_key)
    local owner, conflicts = check_key(job.digest, options)
    if conflicts then return nil, 'conflict', owner end
    -- A stored job can find its own id there: left by an import that failed, or by an earlier job with that id.
    if owner and not (job.is_stored and owner == job.id) then return use_key_owner(job, options, owner) end
    local has_moved = options.pointer and not owner and (options.is_repeat or is_fenced(job.digest, options.pointer))
    if has_moved then return nil, 'key moved', '' end
  end
  if ended_batch then return nil, 'batch ended', ended_batch end
  local latest = options.debounce and find_debounced(job, options)
  if latest then return merge_call(job, options, latest) end

  if options.after then
    -- An outbox's job has been promised, so it is accepted and then canceled if its parent was canceled meanwhile.
    local refusal, parent, any_unfinished = check_parents(job, options.after, options.receipt)
    if refusal then return nil, refusal, parent end
    local lost = options.outputs and first_without_output(options.outputs)
    if lost then return nil, 'no output', lost end
    job.waits = any_unfinished
  end
  if options.callback_of then job.waits = true end
  if options.at or options.delay then
    job.due = options.at or now + options.delay
    job.is_delayed = job.due > now
  end
end

local function add_field(fields, name, value)
  local size = #fields
  fields[size + 1], fields[size + 2] = name, value
end

local function add_parents(job, options, fields)
  local parents = add_dependent(job, options.after or {})
  if options.outputs then add_field(fields, 'outputs', table.concat(options.outputs, ' ')) end
  for _, id in ipairs(options.receipt and options.after or {}) do
    call('ZREM', K.readers .. parent_state(id), '#outbox.' .. job.id) -- workflows/pin_parents.lua added that.
  end
  if options.callback_of then
    local name, address = split_reference(options.callback_of)
    parents[#parents + 1] = '/' .. (name and name .. '@' .. address or options.callback_of)
    add_field(fields, 'batch', name or options.callback_of)
    if name then
      add_field(fields, 'callback_of', options.callback_of)
      read_on(job, address)
      send(address, 'callback', name, job.id, job.task)
    end
    add_field(fields, 'reads', 'batch')
  end
  if not job.waits then return end
  add_field(fields, 'after', table.concat(parents, ' '))
  -- Only a time that was asked for. A job without one must not wait for the clock if that steps back.
  if options.at or job.is_delayed then add_field(fields, 'not_before', format('%d', job.due)) end
end

local SAVED_OPTIONS = {'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'scheduled_for'}

-- Returns true if the job now has rare metadata.
local function add_format_2_options(job, options, fields)
  if options.headers then add_field(fields, 'headers', options.headers) end
  if options.run_timeout then add_field(fields, 'run_timeout', options.run_timeout) end
  local expires_at = options.expires_at
  if options.expires then
    local stored_at = job.is_stored and stamp_to_microseconds(call('HGET', job.key, 'created_at'))
    expires_at = (stored_at and stored_at / 1000 or now) + options.expires
  end
  if expires_at then
    expires_at = format('%d', math.max(expires_at, 1))
    add_field(fields, 'expires_at', expires_at)
    buffer('ZADD', K.expiring, expires_at, job.id)
  end
  if job.debounce then
    call('HSET', K.debounce, job.debounce, job.id)
    add_field(fields, 'debounce', job.debounce)
    add_field(fields, 'first_call', now_text)
    if not job.is_stored then add_field(fields, 'last_call', now_text) end
  end
  return expires_at or options.run_timeout or job.debounce
end

-- Takes the job's key and registers it with its parents. Returns the given fields, and those that its options add.
local function apply_options(job, options, ...)
  local fields = {...}
  local size = #fields
  if job.digest then take_key(job.digest, job.id, options) end
  if options.after or job.waits then add_parents(job, options, fields) end
  if job.due then options.scheduled_for = options.scheduled_for or format('%d', job.due) end
  if job.is_delayed and not job.waits then add_field(fields, 'since', format('%d', job.due)) end
  local LARGE_FIELD = 64
  local bytes = (options.headers and #options.headers or 0) + (options.outputs and 30 * #options.outputs or 0)
  for i = 1, #SAVED_OPTIONS do
    local value = options[SAVED_OPTIONS[i]]
    if value then add_field(fields, SAVED_OPTIONS[i], value) end
    if value and #value > LARGE_FIELD then bytes = bytes + #value end
  end
  if bytes > 0 then add_field(fields, 'extra_bytes', format('%d', uint(get_metadata(job, 'extra_bytes')) + bytes)) end
  if job.subqueue then add_field(fields, 'subqueue', job.subqueue) end
  local is_rare = options.format and add_format_2_options(job, options, fields)
  if #fields > size then
    -- A worker of format 1 may add any field, and leave this one as it is.
    job.has_metadata = (is_rare or job.is_stored or job.waits or options.after or is_older_format) and '1' or COMMON
    add_field(fields, 'more', job.has_metadata)
  end
  return unpack(fields)
end

-- Gives the job its first phase, and writes the further arguments as fields in the same command.
local function place_job(job, ...)
  if job.waits then
    start_waiting(job, ...)
  elseif job.replaces and heads_lane(job.replaces) then
    if job.is_delayed or job.is_listed then return schedule(job, 'backoff', job.due or now, ...) end
    return make_ready(job, false, ...)
  elseif job.is_delayed then
    schedule(job, 'delayed', job.due, ...)
  elseif job.is_listed then
    return enter_from_list(job, ...)
  else
    return enter_queue(job, ...)
  end
  index(job, 'lane', job.lane) -- It is not in its lane yet, so a search by lane would miss it.
end

-- The writes that refer to the job, and so must follow it.
local function link_job(job, options)
  if job.is_delayed then
    if options.delay then note_delay(job, job.due) end
    if job.lane then clock_offset() end -- If the clock has jumped back, that must be recorded before the job is due.
  end
  if job.has_metadata then
    index(job, 'subject', options.subject)
    index(job, 'correlation_id', options.correlation_id)
    index(job, 'idempotency_key', options.idempotency_key)
  end
  if job.replaces then replace_job(job.replaces, job) end
  if job.canceled_parent then
    queue_dependents(job.canceled_parent, reason_for_dependents(job.canceled_parent, 'canceled'))
  end
  if options.rerouted then call('SADD', K.routes, job.queue .. '\n' .. job.task) end
  if job.batch_ids and job.batch_ids[1] then join_batches(job, job.batch_ids) end
  if options.receipt then keep_receipt(job.id, job.id) end
  if job.request then keep_receipt(job.request, job.id) end
end

-- A stored job that was refused is imported again when it is retried, and must count only once.
local function count_accepted(job)
  if not job.is_stored or call('HSETNX', job.key, 'counted', '1') == 1 then count('accepted', job) end
end

-- For a job that has passed its checks, or that nothing may refuse.
local function accept(job, options, ...)
  if options then place_job(job, apply_options(job, options, ...)) else place_job(job, ...) end
  count_accepted(job)
  if options then link_job(job, options) end
end

-- Returns the id that stands for the job: its own, or that of the job which already has its idempotency key.
-- A refusal returns nil, the reason and a detail. `options` may be nil. Further arguments are the job's fields.
local function admit(job, options, ...)
  if options then
    local id, refusal, detail = check_options(job, options)
    if id or refusal then return id, refusal, detail end
  end
  if not job.is_stored then
    local refusal, detail = check_queue(job, not (job.waits or job.is_delayed), options and options.max_waiting)
    if refusal then return nil, refusal, detail end
  end
  accept(job, options, ...)
  return job.id
end

-- Admits a job that is not stored yet. `lane` is '' for none. `is_new` says that the caller found no job by this id.
local function admit_new(id, queue, task, data, lane, options, is_new)
  local job = {id = id, key = K.job .. id, queue = queue, task = task, lane = lane ~= '' and lane}
  if options and options.debounce then job.data = data end
  if not is_new and call('EXISTS', job.key) == 1 then return id end -- The reply to an earlier try was lost.
  if job.lane then
    return admit(job, options, 'origin', queue, 'task', task, 'data', data, 'created_at', timestamp(),
      'since', now_text, 'lane', lane, 'description', shown_by_rq(task))
  end
  return admit(job, options, 'origin', queue, 'task', task, 'data', data, 'created_at', timestamp(), 'since', now_text,
    'description', shown_by_rq(task))
end
