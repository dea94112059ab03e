-- Acts on the messages between a job and its parents. Each function is given the sender's address first.
-- Invariant: a dependent is told once of the end of each parent for which it waits.
-- include claims/_endings

local function on_depend(from, given, id, waits)
  local parent, state = parent_state(given)
  local dependent = id .. '@' .. from
  if try('HEXISTS', K.job .. parent, 'status') == 1 then
    call('SADD', K.remote_readers, dependent)
    add_reading_job(parent, dependent)
    call('ZREM', K.readers .. parent, '#outbox.' .. id) -- workflows/pin_parents.lua added that.
  end
  if not waits then return end
  if state == 'finished' then return send(from, 'parent ended', id, given, '') end
  if state == 'canceled' or state == 'unknown' then
    local reason = reason_for_dependents(given, state == 'unknown' and 'deleted' or 'canceled')
    return send(from, 'parent ended', id, given, reason)
  end
  call('ZADD', K.dependents .. parent, format('%d', add(K.settings, 'serial', 1)), dependent)
  call('HSET', K.job .. parent, 'more', '1', 'awaited', '1')
end

local function on_parent_ended(from, id, parent, reason)
  local job, other_parents = dependent_of(parent .. '@' .. from, id)
  if job and reason == '' then release_dependent(job, other_parents) elseif job then cancel(job, reason, true) end
end

local function on_reader_ended(from, id, batch)
  call('SREM', K.remote_readers, id .. '@' .. from)
  note_reader_ended()
  if batch and call('HGET', K.batch .. batch, 'callback') == id .. '@' .. from then release_batch_results(batch) end
end

local function on_cancel(_, id, reason)
  local job = load(id)
  if not (job and job.phase) or has_ended(job) or get_metadata(job, 'shared') then return end
  if job.phase == 'running' then cancel_running(job, reason) else cancel(job, reason) end
end
