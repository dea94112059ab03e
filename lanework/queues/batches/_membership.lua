-- How jobs get into batches. A job's option `batches` names those that its producer is filling. `added_by` names the
-- running job that enqueues it, whose batches it joins too.
-- Invariant: a job joins a batch only while that is under way, and counts towards its total once.
-- include batches/_batches
-- include batches/_wait_checks

local batch_states = {}
-- For each batch of another shard that keeps results, the place that the job being admitted has there.
local batch_places = {}

local function read_batch(id)
  local _, _, flags = split_reference(id)
  if flags then return {string.find(flags, 'e') and 'complete' or 'open', string.find(flags, 'k')} end
  batch_states[id] = batch_states[id] or call('HMGET', K.batch .. id, 'state', 'keep_results')
  return batch_states[id]
end

local function batch_state(id)
  return read_batch(id)[1]
end

-- With `keep_results`, '<id>/jobs' has a batch's jobs in the order in which they came.
local function list_in_batches(job_id, ids)
  for _, id in ipairs(ids) do
    local key = read_batch(id)[2] and K.batch .. id .. '/jobs'
    local name, address = split_reference(id)
    if key and name then
      call('SADD', K.remote_readers, '/' .. name .. '@' .. address)
      send(address, 'list', name, job_id, batch_places[name] or 0)
    elseif key then
      call('ZADD', key, 'NX', format('%d', call('ZCARD', key)), job_id)
    end
  end
end

-- Returns the batches under way that a job is to join, and the first that would refuse a new job.
-- A dead letter that is retried after its batch completed must still be able to enqueue.
local function batches_to_join(options)
  local ids, seen, closed = {}, {}, nil
  batch_places = options.places or batch_places
  local function consider(id, may_be_over)
    if seen[id] then return end
    seen[id] = true
    if is_under_way(batch_state(id)) then
      ids[#ids + 1] = id
    elseif not may_be_over or batch_state(id) == 'canceled' then
      closed = closed or split_reference(id) or id
    end
  end
  for _, id in ipairs(options.batches or {}) do consider(id, false) end
  if options.added_by then
    for _, id in ipairs(words(call('HGET', K.job .. options.added_by, 'batches'))) do consider(id, true) end
  end
  return ids, closed
end

local function join_batches(job, ids)
  local joined = words(get_metadata(job, 'batches'))
  for _, id in ipairs(ids) do
    local part = job.phase == 'dead' and '/dead' or '/pending'
    if send_about(id, 'join', job.id, part) then
      if not string.find(' ' .. table.concat(joined, ' ') .. ' ', ' ' .. id .. ' ', 1, true) then
        joined[#joined + 1] = id
      end
    elseif call('SADD', K.batch .. id .. part, job.id) == 1 then
      add(K.batch .. id, 'total', 1)
      joined[#joined + 1] = id
    end
  end
  list_in_batches(job.id, ids)
  set_metadata(job, 'batches', table.concat(joined, ' '))
  call('HSETNX', job.key, 'batch', split_reference(ids[1]) or ids[1])
end

-- For an enqueue that found its job already there. The batches wait for that job, unless it has ended.
-- Returns a refusal and its detail, if there is one.
local function add_existing_to_batches(id, ids)
  local job = #ids > 0 and load(id)
  if not job or has_ended(job) then return end
  local refusal = job.phase == 'after' and cycle_refusal(waiters_on_batches(ids), id)
  if refusal then return refusal, id end
  join_batches(job, ids)
end
