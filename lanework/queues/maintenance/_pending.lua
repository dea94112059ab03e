-- Tells the caller of a round which of its periodic tasks have work, and when to come again. Some hosts charge for
-- each command, so an idle deployment must not ask about each of these apart.
-- Invariant: a task may be named and find nothing to do, but one that has work is always named.
-- include maintenance/_wakeups

local BUSY_PAUSE = 200

-- A worker fires no ticks, so Lanework's own schedules stay due for as long as no scheduler runs.
local function has_due_entries(is_scheduler)
  local MOST = 100
  local due = call('ZRANGE', K.schedules, '-inf', format('%.3f', now / 1000), 'BYSCORE', 'LIMIT', 0, MOST)
  if is_scheduler or #due == 0 or #due == MOST then return #due > 0 end
  for _, is_own in ipairs(call('SMISMEMBER', K.cron, unpack(due))) do
    if is_own == 0 then return true end
  end
end

local function may_need_rescue()
  local served = call('HGETALL', K.served)
  for i = 1, #served, 2 do
    local queue = served[i]
    if served[i + 1] == 'vanished'
      and call('EXISTS', K.queue .. queue, K.deferred .. queue, K.scheduled .. queue, K.wip .. queue) > 0 then
      return true
    end
  end
end

-- Returns values of Pending, in maintenance/maintenance.py. Without `own_queues` it looks only for due schedules.
local function find_pending(is_scheduler, own_queues)
  local has_work, names = {schedules = has_due_entries(is_scheduler)}, {}
  has_work.messages = KEYS[2] and call('EXISTS', K.addressees) == 1
  if own_queues then
    local limits = call('HMGET', K.limits, 'review', 'reopening')
    has_work.limits = limits[1] or limits[2]
    has_work.locks = call('ZCOUNT', K.locks, '-inf', now_text) > 0
    has_work.rescue = is_scheduler and may_need_rescue()
    has_work.deferred = queues_with_deferred(own_queues, true)[1]
    has_work.wakeups = wake_workers()
  end
  for name, is_so in pairs(has_work) do names[#names + 1] = is_so and name or nil end
  return names
end

-- Jobs that end leave work for a round, and so does a lease that is about to.
local function is_busy()
  local lately, soon = format('%d', now - IDLE_PAUSE), format('%d', now + IDLE_PAUSE)
  return call('ZCOUNT', K.history_by_age .. 'bare', lately, now_text) > 0
    or call('ZCOUNT', K.history_by_age .. 'results', lately, now_text) > 0
    or call('ZCOUNT', K.leases, '-inf', soon) > 0 or call('ZCOUNT', K.heartbeats, '-inf', soon) > 0
end

-- `next_in` is the milliseconds until the first timer, or -1. Returns those until the next round.
local function plan_next_round(next_in)
  local pause = is_busy() and BUSY_PAUSE or IDLE_PAUSE
  local tick = call('ZRANGE', K.schedules, format('(%.3f', now / 1000), '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  if tick[2] then pause = math.min(pause, math.ceil(tonumber(tick[2]) * 1000 - now) + 1) end
  if next_in >= 0 then pause = math.min(pause, next_in) end
  call('HSET', K.clock, 'next_round', format('%d', now + pause))
  return pause
end
