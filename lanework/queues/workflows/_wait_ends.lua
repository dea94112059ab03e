-- The work that the end of a wait, or of a waiting job, leaves for later calls.
-- include claims/_endings
-- include workflows/_signals

-- Cancels some of the called jobs whose callers were canceled. Returns true if some may be left.
local function cancel_abandoned()
  local AT_ONCE, reason = 100, 'canceled with the job that called it'
  for _ = 1, AT_ONCE do
    local id = call('SRANDMEMBER', K.abandoned)
    if not id then return false end
    local job = call('EXISTS', K.callers .. id) == 0 and load(id)
    if job and job.phase == 'running' then
      cancel_running(job, reason)
    elseif job and job.phase and not has_ended(job) then
      cancel(job, reason)
    end
    call('SREM', K.abandoned, id)
  end
  return true
end

-- Returns true if there may be more to do.
local function continue_waits()
  if call('EXISTS', K.undelivered, K.abandoned) == 0 then return false end
  local name = call('SRANDMEMBER', K.undelivered)
  if name then deliver_signal(name) end
  cancel_abandoned()
  return true
end
