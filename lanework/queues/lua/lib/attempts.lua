-- The record of a job's runs.
-- include job

local KEPT_ATTEMPTS = 1000

-- `failure` is {error class, message, traceback}.
local function record_attempt(job, ending, failure)
  local f = call('HMGET', job.key, 'worker_name', 'started_at')
  local entry = cmsgpack.pack({ending, f[1] or '', f[2] or '', timestamp(), failure[1], failure[2], failure[3]})
  call('RPUSH', K.attempts .. job.id, entry)
  call('LTRIM', K.attempts .. job.id, 0 - KEPT_ATTEMPTS, -1)
  increase(job, 'extra_bytes', #entry + 50)
  note(job, 'error', failure[1], 'message', failure[2])
  tally('error\n' .. job.queue .. '\n' .. job.task .. '\n' .. failure[1], 1)
end

local function exc_info_of(failure)
  return failure[3] ~= '' and failure[3] or failure[2]
end
