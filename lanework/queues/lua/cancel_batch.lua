#!lua flags=allow-oom
-- Ends a batch without its callback, and cancels one slice of its jobs. Running ones are told to stop.
-- ARGV: its id, and the cursor from the last call or ''.
-- Returns the next cursor, which is '0' at the end, or nil if the batch has completed or is unknown.
-- include endings

local id, key, reason = ARGV[1], K.batch .. ARGV[1], 'canceled with its batch'
local state, callback = unpack(call('HMGET', key, 'state', 'callback'))
if not state or state == 'complete' then return nil end

local function cancel_job(job_id)
  local job = load(job_id)
  if not job then
    leave_batch(id, job_id, 'canceled')
  elseif job.phase == 'running' then
    note(job, 'cancel', reason)
    call('SADD', K.canceling, job.id)
  elseif job.phase and job.phase ~= 'finished' and job.phase ~= 'canceled' then
    cancel(job, reason)
  end
end

if state ~= 'canceled' then
  end_batch(id, 'canceled')
  if callback then cancel_job(callback) end
end

local dead = call('SRANDMEMBER', key .. '/dead', 200)
local cursor, ids = ARGV[2], dead
if #dead == 0 then
  cursor, ids = unpack(call('SSCAN', key .. '/pending', cursor == '' and 0 or cursor, 'COUNT', 200))
end
for _, job_id in ipairs(ids) do cancel_job(job_id) end
-- Whatever another tool has made of them, these must not come up again.
for _, job_id in ipairs(dead) do leave_batch(id, job_id, 'canceled') end
save_history()
return done(cursor)
