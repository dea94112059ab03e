#!lua flags=allow-oom
-- One bounded round of the frequent chores: due jobs, expired leases, vanished workers, old records.
-- ARGV: the caller's name, 'scheduler' or 'worker', how long its role lasts, and the time by which a lease
--   must have ended to be reclaimed. That is the caller's last tick, as this call may have sat out an outage.
-- Returns nil if a worker is not needed for this, else
-- {now, milliseconds until there is more to do or -1, {holders reclaimed}, {workers that vanished}}.
-- include settle
-- include due
-- include crew

local name, role, role_until = ARGV[1], ARGV[2], format('%d', now + ARGV[3])
if role == 'scheduler' then
  call('ZADD', K.schedulers, role_until, name)
  call('ZREMRANGEBYSCORE', K.schedulers, '-inf', now_text)
elseif chores_are_free_for(name) then
  call('HSET', K.settings, 'stand_in', name, 'stand_in_until', role_until)
else
  return nil
end

local more, reclaimed, vanished = fire_timers(150), {}, {}

local expired_by = format('%d', math.min(ARGV[4], now))
if expired_by ~= '0' then
  local holder = call('ZRANGE', K.leases, '-inf', expired_by, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if holder then
    local worker = call('HGET', K.claims .. holder, '#worker') or ''
    local failure = {'WorkerLost', 'Worker ' .. worker .. ' stopped renewing its lease.', ''}
    local closed
    if call('HEXISTS', K.worker .. worker, 'stopping') == 1 then
      closed = close_holder(holder, 'handback', {})
    else
      closed = close_holder(holder, 'lapse', {failure = failure})
    end
    more, reclaimed[1] = true, closed and holder or nil
  else
    -- Workers go after their holders, whose jobs need to know whether it was a shutdown.
    vanished = call('ZRANGE', K.crew, '-inf', expired_by, 'BYSCORE', 'LIMIT', 0, 20)
    for _, worker in ipairs(vanished) do remove_worker(worker, false) end
  end
end

local lane = call('SPOP', K.unfinished_lanes)
if lane then
  local head = lane_head(lane)
  local job = head and load(head)
  if head and not (job and job.lane == lane and job.phase ~= 'canceled') then advance_lane(lane) end
  more = true
end

more = tell_dependents() or more

save_history()
more = more or trim_history(whole(call('HGET', K.settings, 'history_bytes')), 300) or expire_keys(300)
  or expire_batches(100)

flush()
local next_due = call('ZRANGE', K.due, 0, 0, 'WITHSCORES')[2]
return done({now, more and 0 or next_due and math.max(next_due - now, 0) or -1, reclaimed, vanished})
