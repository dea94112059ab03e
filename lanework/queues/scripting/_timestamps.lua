-- Reads a UTC time as RQ writes it. `timestamp` in scripting/_base.lua writes one.
-- Invariant: no text makes it fail, since other tools write these fields.
-- include scripting/_base

-- Returns false for any other text.
local function stamp_to_microseconds(text)
  local year, month, day, hour, minute, second =
    string.match(text or '', '^(%d%d%d%d)-(%d%d)-(%d%d)T(%d%d):(%d%d):(%d%d)')
  if not year then return false end
  year, month = year - (tonumber(month) < 3 and 1 or 0), (month + 9) % 12 -- so that a leap day ends its year
  local days = floor(year * 365.25) - floor(year / 100) + floor(year / 400)
    + floor((153 * month + 2) / 5) + day - 719469
  return (((days * 24 + hour) * 60 + minute) * 60 + second) * 1e6 + (string.match(text, '%.(%d%d%d%d%d%d)') or 0)
end
