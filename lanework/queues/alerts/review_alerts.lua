#!lua flags=allow-oom
-- Takes one check's findings, resolves the alerts that have expired, and leases notifications to the caller.
-- Input: ARGV[1] = msgpack of {findings as `raise` takes them, the notifications that the caller is still delivering,
--   the only kind that may be resolved or ''}.
-- Output: the further notifications that the caller is to deliver. If it goes silent, they pass to another.
-- Errors: none.
-- include alerts/_alerts

local LEASE = 30000
local findings, delivering, only = unpack(cmsgpack.unpack(ARGV[1]))

for _, finding in ipairs(findings) do raise(unpack(finding)) end

local fields = call('HGETALL', K.alerts)
for i = 1, #fields, 2 do
  local alert = alert_record(fields[i + 1])
  if uint(alert.lapses) <= now and (only == '' or only == alert.kind) then
    if alert.since then announce('resolved', alert) end
    call('HDEL', K.alerts, fields[i])
  end
end

local lease_ends = format('%d', now + LEASE)
for _, notification in ipairs(delivering) do call('ZADD', K.notifications, 'XX', lease_ends, notification) end
local notifications = call('ZRANGE', K.notifications, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, 100)
for _, notification in ipairs(notifications) do call('ZADD', K.notifications, lease_ends, notification) end
return notifications
