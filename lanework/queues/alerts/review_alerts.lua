#!lua flags=allow-oom
-- Takes one check's findings, resolves the alerts that have lapsed, and hands out notices to deliver.
-- ARGV[1]: msgpack of {findings as `raise` takes them, the notices that the caller is still delivering}.
-- Returns the notices that are now the caller's too. If it goes silent, they pass to another.
-- include alerts/_alerts

local TURN = 30000
local findings, in_hand = unpack(cmsgpack.unpack(ARGV[1]))

for _, finding in ipairs(findings) do raise(unpack(finding)) end

local fields = call('HGETALL', K.alerts)
for i = 1, #fields, 2 do
  local alert = alert_record(fields[i + 1])
  if whole(alert.lapses) <= now then
    if alert.since then announce('resolved', alert) end
    call('HDEL', K.alerts, fields[i])
  end
end

local turn_ends = format('%d', now + TURN)
for _, notification in ipairs(in_hand) do call('ZADD', K.notifications, 'XX', turn_ends, notification) end
local notifications = call('ZRANGE', K.notifications, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, 100)
for _, notification in ipairs(notifications) do call('ZADD', K.notifications, turn_ends, notification) end
return notifications
