#!lua flags=allow-oom
-- Finds lanes that have kept the same head for too long, by looking at a slice of a queue's longest-waiting jobs.
-- Jobs that wait for something else can fill a slice, so 'lane-watch:<queue>' in K.settings says where the next call
-- starts: at a rank, or at '0\n<id>' for a job that was found blocked.
-- Input: ARGV is the queue, and how many milliseconds are too long.
-- Output: {1 if it has seen them all, {{lane, its head, the head's task, the head's phase, milliseconds}, ...}}.
-- Errors: none.
-- include lanes/_lane_heads

local SLICE, ENOUGH = 500, 21
local queue, too_long = ARGV[1], tonumber(ARGV[2])
local key, bookmark = K.deferred .. queue, 'lane-watch:' .. queue

-- RQ scores its own deferred jobs in seconds, or not at all.
local first, past = call('ZCOUNT', key, '-inf', 1e12), call('ZCOUNT', key, '-inf', format('%d', now - too_long))
local mark = split(call('HGET', K.settings, bookmark) or '')
local start = mark[2] and call('ZRANK', key, mark[2]) or uint(mark[1])
if start < first or start >= past then start = first end
local stop = math.min(start + SLICE, past)

local found, seen, first_blocked = {}, {}, nil
local waiting = stop > start and call('ZRANGE', key, start, stop - 1, 'WITHSCORES') or {}
for i = 1, #waiting, 2 do
  local job = load(waiting[i])
  if job and job.phase == 'lane' and job.lane and not seen[job.lane] then
    seen[job.lane] = true
    local head = load(lane_head(job.lane) or '')
    if head and head.phase ~= 'waiting' and call('HEXISTS', K.paused, 'queue:' .. head.queue) == 0 then
      local blocked_for = now - math.max(tonumber(waiting[i + 1]), uint(call('HGET', head.key, 'head_since')))
      if blocked_for >= too_long then
        first_blocked = first_blocked or job.id
        found[#found + 1] = {job.lane, head.id, head.task, head.phase or '', blocked_for}
        if #found == ENOUGH then break end
      end
    end
  end
end

if first_blocked or stop < past then
  call('HSET', K.settings, bookmark, first_blocked and '0\n' .. first_blocked or stop)
else
  call('HDEL', K.settings, bookmark)
end
return {stop >= past and start == first and 1 or 0, found}
