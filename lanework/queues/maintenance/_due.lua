-- Fires the timers in K.due, those of limits included.
-- Invariant: timers fire in the order of their times, and jobs that are due together in the order of their enqueue.
-- include lanes/_lanes
-- include limits/_limits

-- For a job that is to run before its time.
local function run_now(job)
  if job.phase == 'backoff' then make_ready(job) else enter_queue(job) end
  unschedule(job)
end

-- Returns true if more are due.
local function fire_timers(limit)
  return fire_timers_by(now, limit, open_limiter)
end
