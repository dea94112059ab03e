-- Accepts or refuses one new job. Every check comes before the job's first write.
-- include enqueue/_admission
-- include enqueue/_idempotency
-- include batches/_membership
-- hot: save_options take_in

local SAVED_OPTIONS = {'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'scheduled_for'}

local function save_options(job, options)
  local fields = {}
  for _, name in ipairs(SAVED_OPTIONS) do
    if options[name] then
      fields[#fields + 1] = name
      fields[#fields + 1] = options[name]
    end
  end
  if #fields > 0 then set_metadata(job, unpack(fields)) end
  index(job, 'subject', options.subject)
  index(job, 'correlation_id', options.correlation_id)
  index(job, 'idempotency_key', options.idempotency_key)
  if options.rerouted then call('SADD', K.routes, job.queue .. '\n' .. job.task) end
end

-- For a job that waits for its parents, or is the callback of a batch.
local function hold_back(job, data, due, options, parents)
  if options.callback_of then parents[#parents + 1] = '/' .. options.callback_of end
  start_waiting(job, parents, 'origin', job.queue, 'task', job.task, 'data', data, 'created_at', timestamp(),
    'since', now_text)
  -- Without a delay there is no time to wait for, and the clock may yet step back.
  if options.at or due > now then call('HSET', job.key, 'not_before', format('%d', due)) end
  if job.lane then call('HSET', job.key, 'lane', job.lane) end
  if options.callback_of then call('HSET', job.key, 'batch', options.callback_of, 'reads', 'batch') end
  index(job, 'lane', job.lane)
end

local function has_to_wait(options)
  for _, id in ipairs(options.after or {}) do
    if select(2, parent_state(id)) ~= 'finished' then return true end
  end
  return options.callback_of
end

local NO_OPTIONS = {}

-- Returns the id that stands for the job: its own, or that of the job which already has its key.
-- A refusal returns nil, the reason and a detail.
local function take_in(id, queue, task, data, lane, options)
  options = options or NO_OPTIONS
  local job = {id = id, key = K.job .. id, queue = queue, task = task, lane = lane}
  if call('EXISTS', job.key) == 1 then return id end -- the reply to an earlier try was lost
  local received = options.receipt and receipt_for(id)
  if received then return received end

  local joining, closed_batch
  if options.batches or options.added_by then joining, closed_batch = batches_to_join(options) end

  local digest = options.idempotency_key and key_digest(task, options.idempotency_key)
  if digest then
    local owner, fingerprint = key_owner(digest)
    local differs = options.fingerprint and fingerprint ~= '' and fingerprint ~= options.fingerprint
    if owner and differs and not options.keep_first then return nil, 'conflict', owner end
    if owner and options.callback_of then return nil, 'callback taken', owner end
    if owner and joining then
      local refusal, detail = gather_existing(owner, joining)
      if refusal then return nil, refusal, detail end
      if redis.pcall('HGET', K.job .. owner, 'phase') == 'finished' then keep_for_callbacks(owner, joining) end
    end
    if owner then return options.receipt and keep_receipt(id, owner) or owner end
  end

  if closed_batch then return nil, 'batch ended', closed_batch end
  if options.after then
    -- Nothing knows a new job's id, so only its batches can be waiting for it.
    job.waiters = function() return waiters_on_batches(table.concat(joining or {}, ' ')) end
    local refusal, detail = refusal_to_wait(job, options.after)
    if refusal then return nil, refusal, detail end
  end
  local waits = (options.after or options.callback_of) and has_to_wait(options)

  local due = options.at or now + (options.delay or 0)
  producer_kind = options.producer or producer_kind
  local refusal, detail = check_admission(job, options.max_waiting, due <= now and not waits)
  if refusal then return nil, refusal, detail end

  if digest then take_key(digest, id, options.fingerprint) end
  if options.at or options.delay then options.scheduled_for = options.scheduled_for or format('%d', due) end
  local parents = (waits or options.after) and add_dependent(job, options.after or {})
  if waits then
    hold_back(job, data, due, options, parents)
  elseif due > now then
    schedule(job, 'delayed', due, 'origin', queue, 'task', task, 'data', data, 'created_at', timestamp(),
      'since', format('%d', due), unpack(lane and {'lane', lane} or {}))
    index(job, 'lane', lane)
  else
    store_due(job, data)
  end
  if options.delay and due > now then note_delay(job, due) end
  if lane and due > now then line_offset() end -- By the time that it is due, a step back may no longer show.
  if options ~= NO_OPTIONS then save_options(job, options) end
  if joining and joining[1] then join_batches(job, joining) end
  if options.receipt then keep_receipt(id, id) end
  count('accepted', job)
  return id
end
