-- Raises alerts, and queues their notifications.
-- K.alerts maps '<kind>\n<subject>' to a record: kind, subject, message, owner, when it was first `noticed` and last
-- `seen`, and in `lapses` when it expires unless it is seen again.
-- An open alert also has `since`, and when it was last `told`.
-- K.notifications holds '<serial>\n<state>\n<record>' until it is delivered, scored by when its notifier's lease ends.
-- Invariants: an alert fires once however many processes raise it, and both keys are bounded in size.
-- include scripting/_base

local REPEAT_AFTER, UNOPENED_LINGER = 3600000, 15000
local MOST_ALERTS, MOST_NOTIFICATIONS = 1000, 2000

local function alert_record(packed)
  return unpacked(packed) or {}
end

local function announce(state, alert)
  alert.told = now
  local serial = format('%014d', add(K.settings, 'notice', 1))
  call('ZADD', K.notifications, 0, serial .. '\n' .. state .. '\n' .. cmsgpack.pack(alert))
  call('ZREMRANGEBYRANK', K.notifications, 0, -1 - MOST_NOTIFICATIONS)
end

-- An alert opens once its condition has lasted for `delay`, and stays open for `linger` after it was last seen.
local function raise(kind, subject, message, owner, delay, linger)
  local field = kind .. '\n' .. subject
  local packed = call('HGET', K.alerts, field)
  if not packed and call('HLEN', K.alerts) >= MOST_ALERTS then return end
  local was = alert_record(packed)
  local alert = {
    kind = kind, subject = subject, message = message, owner = owner, seen = now,
    noticed = uint(was.lapses) > now and uint(was.noticed) or now,
  }
  if was.since then
    alert.since, alert.told = uint(was.since), uint(was.told)
    if now - alert.told >= REPEAT_AFTER then announce('repeating', alert) end
  elseif now - alert.noticed >= delay then
    alert.since = now
    announce('firing', alert)
  end
  alert.lapses = now + (alert.since and linger or UNOPENED_LINGER)
  call('HSET', K.alerts, field, cmsgpack.pack(alert))
end
