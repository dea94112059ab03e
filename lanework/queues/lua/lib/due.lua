-- Fires the timers in K.due: '@<gate>' for a limit that opens, else a serial number and a job's id.
-- include lanes
-- include limits

local function fall_due(job)
  unschedule(job)
  if job.phase == 'backoff' then make_ready(job) else admit(job) end
end

-- Returns true if more are due.
local function fire_timers(limit)
  flush()
  local timers = call('ZRANGE', K.due, '-inf', now_text, 'BYSCORE', 'LIMIT', '0', limit)
  if #timers == 0 then return false end
  call('ZREM', K.due, unpack(timers))
  for _, timer in ipairs(timers) do
    if string.sub(timer, 1, 1) == '@' then
      open_gate(string.sub(timer, 2), 16)
    else
      local job = load(string.sub(timer, 15))
      -- A job that an RQ tool canceled is left for the sweep.
      if job and STATUS[job.phase] == 'scheduled' and job.status ~= 'canceled' then fall_due(job) end
    end
  end
  return #timers == limit
end
