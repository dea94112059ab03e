#!lua flags=allow-oom
-- What a run writes while it holds its claim.
-- ARGV: the job's id, its token, then one of
--   'checkpoint', cursor   'progress', done, total   'read', step
--   'begin', step          'record', step, result    'abandon', step
--   'stopping', for a run that will not stop   'try', how many suspects now have its whole worker
-- A step is 'B<token>' once begun and 'D<result>' once done.
-- Returns nil if the claim is lost or a canceled job asks to begin a step, else {what the step held before, or ''}.
-- include jobs/_job
-- include enqueue/_sender

local id, token, action, first, second = unpack(ARGV)
local job = claimed_job(id, token)
if not job or (action == 'read' or action == 'begin') and is_canceled(job) then return nil end

if action == 'stopping' then
  set_metadata(job, 'stopping', '1')
  return {''}
elseif action == 'try' then
  set_metadata(job, 'lost_with', first, 'tried', token)
  return {''}
elseif action == 'checkpoint' then
  -- Progress shows that the job is not what keeps failing.
  if get_metadata(job, 'cursor') ~= first then call('HDEL', job.key, 'failures', 'crashes', 'lapses', 'outages') end
  set_metadata(job, 'cursor', first)
  return {''}
elseif action == 'progress' then
  set_metadata(job, 'progress_done', first, 'progress_total', second)
  return {''}
end

local before, begun = call('HGET', K.steps .. id, first), 'B' .. token
if action == 'begin' then
  -- This run's own mark is there only if the reply to an earlier try was lost.
  if before == begun then before = false end
  if not before then
    increase(job, 'extra_bytes', #first + 100)
    call('HSET', K.steps .. id, first, begun)
  end
elseif action == 'record' then
  increase(job, 'extra_bytes', #first + #second + 100)
  call('HSET', K.steps .. id, first, 'D' .. second)
elseif action == 'abandon' and before == begun then
  call('HDEL', K.steps .. id, first)
end
return {before or ''}
