-- A job that is behind a waiting one (workflows/_waits.lua) is not late, however long that waits.
-- Invariant: nothing here writes.
-- include lanes/_lane_heads

-- Takes an entry of K.deferred, and returns the time from which its age counts.
local function aged_from(id, deferred_at)
  local phase, lane = unpack(try('HMGET', K.job .. id, 'phase', 'lane'))
  local head = phase == 'lane' and lane and lane_head(lane)
  local f = head and try('HMGET', K.job .. head, 'phase', 'woke_at') or {}
  return f[1] == 'waiting' and now or math.max(deferred_at, math.min(uint(f[2]), now))
end

-- Gives `visit` the longest-deferred jobs that are younger than they seem, each with its true time. Returns the
-- earliest true time among those that it looked at.
local function earliest_deferred(queue, most, visit)
  local key, earliest, offset = K.deferred .. queue, now, 0
  while offset < most do
    -- RQ scores its own deferred jobs in seconds, or not at all.
    local page = call('ZRANGE', key, 1e12, now_text, 'BYSCORE', 'LIMIT', offset, offset + 1, 'WITHSCORES')
    for i = 1, #page, 2 do
      local at = aged_from(page[i], tonumber(page[i + 1]))
      earliest = math.min(earliest, at)
      if at == tonumber(page[i + 1]) then return earliest end
      visit(page[i], at)
    end
    if #page / 2 <= offset then break end
    offset = 2 * offset + 1
  end
  return earliest
end
