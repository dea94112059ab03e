-- Counting a batch's jobs as they end, and releasing its callback after the last.
-- A batch is the hash K.batch, with the sets '<id>/pending' and '<id>/dead' of the jobs that it waits for. A job's
-- field `batches` names those that it is in. K.batches lists those under way, and K.ended_batches the rest, by time.
-- Where there are shards, a batch and its jobs know each other by references. The batch's has the flags 'k' if it
-- keeps results, 'f' if it has a failure handler, and 'e' if it had ended when the producer looked.
-- Invariants:
--   A job is counted as it leaves a set, and so never twice.
--   The callback is admitted when the batch opens, so nothing can refuse it when the batch completes.
-- include batches/_dependents

local BATCH_LIFETIME = 86400000

local function is_under_way(state)
  return state == 'open' or state == 'sealed'
end

local function end_batch(id, state)
  local key = K.batch .. id
  call('HSET', key, 'state', state, 'ended', now_text)
  call('ZREM', K.batches, id)
  call('ZADD', K.ended_batches, now_text, id)
end

local function complete_if_done(id)
  local key = K.batch .. id
  if call('EXISTS', key .. '/pending') == 1 then return end
  local state, on_dead, callback = unpack(call('HMGET', key, 'state', 'on_dead', 'callback'))
  local dead = call('SCARD', key .. '/dead')
  if state ~= 'sealed' or (dead > 0 and on_dead ~= 'continue') then return end
  -- From here on the counts do not change, whatever becomes of its dead letters.
  call('HSET', key, 'dead', dead)
  call('UNLINK', key .. '/dead')
  end_batch(id, 'complete')
  if send_about(callback or '', 'parent ended', '/' .. id, '') then return end
  local job, other_parents = dependent_of('/' .. id, callback or '')
  if job then release_dependent(job, other_parents) end
end

-- `outcome` is 'finished' or 'canceled'.
local function leave_batch(id, job_id, outcome)
  if send_about(id, 'leave', job_id, outcome) then return end
  local key = K.batch .. id
  if call('SREM', key .. '/pending', job_id) == 1 or call('SREM', key .. '/dead', job_id) == 1 then
    add(key, outcome, 1)
    complete_if_done(id)
  end
end

-- With `keep_results`, a batch's callback is a reader of each of its jobs that has ended.
local function keep_for_callbacks(job_id, batch_ids, bytes)
  for _, id in ipairs(batch_ids) do
    local name, address = split_reference(id)
    local reader = name and '/' .. name .. '@' .. address
    local keeps, callback = unpack(name and {} or call('HMGET', K.batch .. id, 'keep_results', 'callback'))
    if reader and call('SISMEMBER', K.remote_readers, reader) == 1 then
      add_reading_job(job_id, reader)
    elseif keeps == '1' and callback then
      add_reading_job(job_id, callback)
      if bytes then add(K.batch .. id, 'result_bytes', bytes) end
    end
  end
end

local function move_in_batch(id, job_id, from, to)
  if send_about(id, 'move', job_id, from, to) then return end
  if call('SMOVE', K.batch .. id .. from, K.batch .. id .. to, job_id) == 1 then complete_if_done(id) end
end

local function move_in_batches(job, from, to)
  for _, id in ipairs(words(get_metadata(job, 'batches'))) do move_in_batch(id, job.id, from, to) end
end

-- A batch's record goes a day after it ended, but not while its callback may yet read it.
-- Returns true if there are more to expire.
local function expire_batches(limit)
  local ended = K.ended_batches
  local ids = call('ZRANGE', ended, '-inf', format('%d', now - BATCH_LIFETIME), 'BYSCORE', 'LIMIT', 0, limit)
  for _, id in ipairs(ids) do
    local key = K.batch .. id
    local callback_id, was_read = unpack(call('HMGET', key, 'callback', 'is_read'))
    local callback = load(callback_id or '')
    if callback and not has_ended(callback) or split_reference(callback_id or '') and not was_read then
      call('ZADD', ended, now_text, id)
    else
      if KEYS[2] then release_batch_results(id) end
      call('UNLINK', key, key .. '/pending', key .. '/dead', key .. '/jobs')
      call('ZREM', ended, id)
    end
  end
  return #ids == limit
end
