-- Erases what a job was given and what it made: when it is canceled, and when it finishes with a result_ttl of 0.
-- Invariants:
--   An erased job still has `data`, without which RQ's tools cannot read it. That data says that it was erased,
--   so no copy of the job that RQ's client enqueues can run with no arguments. rq/plans.py refuses it.
--   A call that RQ's client has written over the job, under the same id, is never erased.
-- include jobs/_job
-- include history/_history
-- include workflows/_waits

-- msgpack of [task, {'erased': true}, [], {}]. cmsgpack cannot write an empty map.
local function erased_call(job)
  return '\148' .. cmsgpack.pack(job.task) .. '\129\166erased\195\144\128'
end

local function is_overwritten(job)
  local imported = get_metadata(job, 'adopted')
  return imported and imported ~= (call('HGET', job.key, 'created_at') or '')
end

-- The names of the steps stay, to show how far the job got, unless there are too many to go through.
-- Returns the bytes that this freed.
local function erase_step_results(job)
  local MOST_STEPS, key, freed = 200, K.steps .. job.id, 0
  if call('HLEN', key) > MOST_STEPS then
    call('UNLINK', key)
    return 0
  end
  local steps = call('HGETALL', key)
  for i = 1, #steps, 2 do
    if string.sub(steps[i + 1], 1, 1) == 'D' then
      call('HSET', key, steps[i], DONE_WITH_NONE)
      freed = freed + #steps[i + 1] - #DONE_WITH_NONE
    end
  end
  return freed
end

local function erase_arguments(job)
  if is_overwritten(job) then return end
  if job.has_metadata then
    local freed = erase_step_results(job)
    for _, field in ipairs({'description', 'meta', 'headers', 'failure', 'outputs', 'logs'}) do
      freed = freed + call('HSTRLEN', job.key, field)
    end
    local extra = get_metadata(job, 'extra_bytes')
    if extra then call('HSET', job.key, 'extra_bytes', format('%d', math.max(uint(extra) - freed, 0))) end
  end
  call('HDEL', job.key, 'meta', 'cursor', 'headers', 'failure', 'outputs', 'logs')
  call('HSET', job.key, 'data', erased_call(job), 'description', shown_by_rq(job.task))
  job.has_shrunk = true
end

-- Leaves only the fact that the job has finished, which it must have. Its idempotency record is apart from it.
-- Whoever already waits for its result gets that, and history/_retention.lua erases it after them.
-- `result` is '' for None.
local function erase_finished(job, result, result_error)
  if is_overwritten(job) then return end
  forget_related(job.id, job.lane, job.has_metadata)
  erase_arguments(job)
  call('HDEL', job.key, 'lane', 'tenant', 'trace', 'error', 'message', 'exc_info', 'progress_done', 'progress_total',
    'progress_message', 'extra_bytes', 'result', 'result_error', 'actions', unpack(SEARCHED))
  job.lane = nil
  local field, value = result_error and 'result_error' or 'result', result_error or result
  if value == '' then return set_metadata(job, 'erased', 'call') end
  if not is_read(job.id) then return set_metadata(job, 'erased', 'result') end
  set_metadata(job, 'erased', 'call', field, value)
  keep_for_readers(job.id, 'result', job.queue, now_text, #value)
end
