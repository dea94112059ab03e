-- K.alerts maps '<kind>\n<subject>' to an open alert's record: kind, subject, message, owner, `since`, when
-- it was last `told`, and for a one-off event when it `lapses`. K.notices lists what has yet to be delivered.
-- include base

local REPEAT_AFTER, MOST_ALERTS, MOST_NOTICES = 3600000, 500, 1000

local function alert_record(packed)
  local ok, alert = pcall(cmsgpack.unpack, packed or '')
  return ok and type(alert) == 'table' and type(alert.since) == 'number' and alert or nil
end

local function announce(state, alert)
  alert.told = now
  call('RPUSH', K.notices, state .. '\n' .. cmsgpack.pack(alert))
  call('LTRIM', K.notices, 0 - MOST_NOTICES, -1)
end

-- `alert` is {kind, subject, message, owner} with their names.
local function raise(alert)
  local field = alert.kind .. '\n' .. alert.subject
  local stored_record = call('HGET', K.alerts, field)
  local open = alert_record(stored_record)
  if not stored_record and call('HLEN', K.alerts) >= MOST_ALERTS then return end
  alert.since, alert.told = open and open.since or now, open and whole(open.told)
  if not open then
    announce('firing', alert)
  elseif now - alert.told >= REPEAT_AFTER then
    announce('repeating', alert)
  end
  call('HSET', K.alerts, field, cmsgpack.pack(alert))
end
