#!lua flags=allow-oom
-- Does one bounded round of maintenance: due jobs, expired jobs and leases, vanished workers and old records.
-- Input: ARGV =
--   1. the caller's name
--   2. its role, 'scheduler' or 'worker'
--   3. how long it keeps that role
--   4. 1 to reclaim leases
--   5. the time by which leases and records must have ended. This is the caller's last reading of the clock, since
--      this call may have waited through an outage, or come after a step
--   6. 1 if the caller watches for steps of the clock
--   7. the one part to do, or '' for all
--   8. how long workers get to renew their leases after the clock has jumped
--   9. the app's queues as JSON, to wake workers and look for all that is pending too; or ''
-- Output: nil if the caller is a worker that need not lead. Otherwise {a `clock_report`, milliseconds until there is
--   more to do or -1, {consumers reclaimed}, {workers that vanished}, {what is pending}}. Only a caller that watches
--   the clock and does all parts is told the last, and when its next round is due.
-- Errors: none.
-- include claims/_outcomes
-- include maintenance/_due
-- include history/_retention
-- include registry/_workers
-- include maintenance/_clock
-- include maintenance/_pending
-- include workflows/_wait_ends

local name, role, role_until = ARGV[1], ARGV[2], format('%d', now + ARGV[3])
local reclaims, cutoff, watches, only = ARGV[4] == '1', math.min(ARGV[5], now), ARGV[6] == '1', ARGV[7]
if role == 'scheduler' then
  call('ZADD', K.schedulers, role_until, name)
  call('ZREMRANGEBYSCORE', K.schedulers, '-inf', now_text)
elseif needs_leader_for(name) then
  call('HSET', K.settings, 'stand_in', name, 'stand_in_until', role_until)
else
  return nil
end

local parts, clock, reclaimed, vanished = {}, {}, {}, {}

function parts.clock()
  clock = read_clock()
  -- A caller that does not watch has moved the clock itself, to let time pass.
  if not watches then call('HSET', K.clock, 'steady_since', '0', 'lag_until', '0') end
end

function parts.timers()
  -- A step forward may undo one back. The timers that were moved for that must first be moved again.
  if watches and clock.moved_timers and (clock.jumped or clock.repair and clock.step > 0) then return true end
  return fire_timers(150)
end

-- However the clock has stepped, no lease has more left than its length. Returns true if it cut one.
local function cut_last_lease(key)
  local last = call('ZRANGE', key, -1, -1, 'WITHSCORES')
  local worker = last[1] and (key == K.heartbeats and last[1] or try('HGET', K.claims .. last[1], '#worker'))
  local length = type(worker) == 'string' and uint(try('HGET', K.worker .. worker, 'lease')) or 0
  if length == 0 or tonumber(last[2]) <= now + length then return false end
  call('ZADD', key, format('%d', now + length), last[1])
  return true
end

function parts.leases()
  -- While the clock is being repaired, that repair knows better how much of a lease was left.
  if not clock.repair and (cut_last_lease(K.leases) or cut_last_lease(K.heartbeats)) then return true end
  -- Steps that follow each other closely cannot all be measured, so a lease may not have been extended enough.
  if not reclaims or now - uint(try('HGET', K.clock, 'steady_since')) < tonumber(ARGV[8]) then return false end
  local consumer = call('ZRANGE', K.leases, '-inf', format('%d', cutoff), 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not consumer then
    -- Workers go after their consumers, whose jobs need to know whether it was a shutdown.
    vanished = call('ZRANGE', K.heartbeats, '-inf', format('%d', cutoff), 'BYSCORE', 'LIMIT', 0, 20)
    for _, worker in ipairs(vanished) do remove_worker(worker, false) end
    return false
  end
  local worker = call('HGET', K.claims .. consumer, '#worker') or ''
  local failure = {'WorkerLost', 'Worker ' .. worker .. ' stopped renewing its lease.', ''}
  local closed
  if call('HEXISTS', K.worker .. worker, 'stopping') == 1 then
    closed = close_consumer(consumer, 'requeue', {})
  else
    closed = close_consumer(consumer, 'lapse', {failure = failure})
  end
  reclaimed[1] = closed and consumer or nil
  return true
end

function parts.lanes()
  local lane = call('SPOP', K.unfinished_lanes)
  if not lane then return false end
  local head = lane_head(lane)
  local job = head and load(head)
  if head and not (job and job.lane == lane and job.phase ~= 'canceled') then advance_lane(lane) end
  return true
end

parts.dependents, parts.waits = tell_dependents, continue_waits

function parts.unstarted()
  local AT_ONCE = 100
  local ids = call('ZRANGE', K.expiring, '-inf', format('%d', cutoff), 'BYSCORE', 'LIMIT', 0, AT_ONCE)
  for _, id in ipairs(ids) do
    local job = load(id)
    -- A job that is running has started, or else its worker cancels it.
    local is_waiting = job and job.phase and job.phase ~= 'running' and not has_ended(job)
    if is_waiting and get_metadata(job, 'expires_at') and not awaits_import(job) then cancel(job, EXPIRED) end
    buffer('ZREM', K.expiring, id)
  end
  return #ids == AT_ONCE
end

function parts.expiry()
  local f = call('HMGET', K.settings, 'history_bytes', 'forgotten', 'expiry_lag')
  -- A job that ended before a step back may have left the history since.
  if uint(f[2]) > now then call('HSET', K.settings, 'forgotten', now_text) end
  local lag = uint(f[3])
  if f[3] and uint(call('HGET', K.clock, 'lag_until')) <= now then
    lag = 0
    call('HDEL', K.settings, 'expiry_lag')
  end
  -- These all go by `now`.
  local real_now = now
  now, now_text = cutoff - lag, format('%d', cutoff - lag)
  local more = trim_history(uint(f[1]), 300) or expire_keys(300) or expire_batches(100) or expire_signals(300)
  now, now_text = real_now, format('%d', real_now)
  return more or lag > 0 and review_kept(300)
end

local more = false
for _, part in ipairs({'clock', 'timers', 'leases', 'lanes', 'unstarted', 'waits', 'dependents'}) do
  if only == '' or only == part then more = parts[part]() or more end
  -- The next part may fail.
  save_history()
  flush()
end
if only == '' or only == 'expiry' then more = more or parts.expiry() end

flush()
local plans = watches and only == ''
local pending = plans and find_pending(role == 'scheduler', ARGV[9] ~= '' and cjson.decode(ARGV[9])) or {}
local next_due = (only == '' or only == 'timers') and first_timer()
local next_in = more and 0 or next_due and math.max(next_due - now, 0) or -1
return done({clock_report(clock), plans and plan_next_round(next_in) or next_in, reclaimed, vanished, pending})
