#!lua flags=allow-oom
-- Writes what runs record while they hold their claims. K.steps has 'B<token>' for a step that has begun, and
-- 'D<result>' for one that is done. workflows/_waits.lua describes its other entries.
-- Input: ARGV has five for each write: the job's id, the claim's token, and one of these, filled up with '':
--   'read', step    'begin', step    'record', step, result    'abandon', step
--   'sleep', name, milliseconds    'signal', name, milliseconds or ''
--   'checkpoint', cursor    'progress', '<done> <total or nothing>', message    'arguments', payload
--   'stopping', for a run that was interrupted and goes on
--   'once', for a run that is about to begin, and must not be repeated if it is cut off
--   'late', for a run that begins too long after its claim for its rates' margin
--   'try', a count: the job is one of so many suspects that now start, with no other job in their worker
-- Output: for each write, what the step held before, or '', or what a wait holds now. Nil if the claim is lost, or if
--   a canceled job reads or begins a step or a wait.
-- Errors: none.
-- include workflows/_signals
-- include enqueue/_sender
-- include limits/_usage

local function write_step(job, token, action, step, result)
  local key, begun = K.steps .. job.id, 'B' .. token
  if action == 'record' then
    set_common_metadata(job, 'extra_bytes', format('%d', uint(job.extra_bytes) + #step + #result + STEP_BYTES))
    call('HSET', key, step, 'D' .. result)
    return ''
  end
  -- Only the steps of a job with metadata are deleted with it.
  if action == 'begin' and not job.has_metadata then call('HSET', job.key, 'more', COMMON) end
  if action == 'begin' and call('HSETNX', key, step, begun) == 1 then return '' end
  local before = call('HGET', key, step)
  -- This run's own mark is there only if the reply to an earlier try was lost.
  if action == 'begin' and before == begun then return '' end
  if action == 'abandon' and before == begun then call('HDEL', key, step) end
  return before or ''
end

local function write(id, token, action, first, second)
  local job = claimed_job(id, token)
  local is_wait = action == 'sleep' or action == 'signal'
  if not job or (action == 'read' or action == 'begin' or is_wait) and job.is_canceled then return false end

  if is_wait then
    return ask_to_wait(job, first, action, second)
  elseif action == 'stopping' then
    set_metadata(job, 'stopping', '1')
  elseif action == 'once' then
    set_metadata(job, 'begun', '1')
  elseif action == 'late' then
    for at, limiter in string.gmatch(job.claim, '\n(%d+) ([^\n]+)') do delay_start(limiter, at) end
  elseif action == 'try' then
    set_metadata(job, 'lost_with', first, 'tried', token)
  elseif action == 'checkpoint' then
    -- Progress shows that the job is not what keeps failing.
    if get_metadata(job, 'cursor') ~= first then call('HDEL', job.key, 'failures', 'crashes', 'lapses', 'outages') end
    set_metadata(job, 'cursor', first)
  elseif action == 'arguments' then
    call('HSET', job.key, 'data', first)
  elseif action == 'progress' then
    local done_so_far, total = string.match(first, '^(%d*) ?(%d*)')
    set_metadata(job, 'progress_done', done_so_far, 'progress_total', total, 'progress_message', second)
  else
    return write_step(job, token, action, first, second)
  end
  return ''
end

local replies = {}
for i = 1, #ARGV, 5 do replies[#replies + 1] = write(unpack(ARGV, i, i + 4)) end
return replies
