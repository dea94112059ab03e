#!lua flags=allow-oom
-- Ends a batch without its callback, and cancels some of its jobs in order. Those that are running are told to stop.
-- Input: ARGV is the batch's id, who acts or '', and then the ids of the jobs.
-- Output: 1, or nil if the batch has completed or is unknown.
-- Errors: none.
-- include workflows/_wait_ends

local id, key, reason = ARGV[1], K.batch .. ARGV[1], 'canceled with its batch'
-- A batch of another shard has been canceled there, and this cancels only its jobs.
local state, callback = unpack(split_reference(id) and {'canceled'} or call('HMGET', key, 'state', 'callback'))
if not state or state == 'complete' then return nil end

local function cancel_job(job_id)
  local job = load(job_id)
  local is_shared = job and get_metadata(job, 'shared')
  if ARGV[2] ~= '' and job and job.phase and not (is_shared or has_ended(job)) then
    record_action(job, 'cancel', ARGV[2])
  end
  if is_shared then
    leave_batch(id, job_id, 'canceled') -- It is debounced, and covers calls from outside the batch too.
  elseif job and job.phase == 'running' then
    cancel_running(job, reason)
  elseif job and job.phase and not has_ended(job) then
    cancel(job, reason)
  elseif not job or call('SISMEMBER', key .. '/dead', job_id) == 1 then
    leave_batch(id, job_id, 'canceled') -- Another tool has deleted or changed it.
  end
end

if state ~= 'canceled' then
  end_batch(id, 'canceled')
  if callback and not send_about(callback, 'cancel', reason) then cancel_job(callback) end
end
for i = 3, #ARGV do cancel_job(ARGV[i]) end
cancel_abandoned()
save_history()
return done(1)
