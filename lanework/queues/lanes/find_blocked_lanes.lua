#!lua flags=allow-oom
-- Looks at one slice of a queue's longest-waiting jobs for those whose lane has kept the same head too long.
-- Jobs that wait for something else can hide them, so K.settings keeps '<rank>\n<id>': where to go on, or
-- the job that was found last time. ARGV: the queue, the milliseconds that are too long.
-- Returns {1 if it has seen them all, {{lane, its head, the head's task, its phase, milliseconds}, ...}}.
-- include lanes/_lanes

local SLICE, ENOUGH = 500, 21
local queue, too_long = ARGV[1], tonumber(ARGV[2])
local key, bookmark = K.deferred .. queue, 'lane-watch:' .. queue

-- Stock RQ scores its own deferred jobs in seconds, or not at all.
local first, past = call('ZCOUNT', key, '-inf', 1e12), call('ZCOUNT', key, '-inf', format('%d', now - too_long))
local mark = split(call('HGET', K.settings, bookmark) or '')
local start = mark[2] and call('ZRANK', key, mark[2]) or whole(mark[1])
if start < first or start >= past then start = first end
local stop = math.min(start + SLICE, past)

local found, seen, witness = {}, {}, nil
local waiting = stop > start and call('ZRANGE', key, start, stop - 1, 'WITHSCORES') or {}
for i = 1, #waiting, 2 do
  local job = load(waiting[i])
  if job and job.phase == 'lane' and job.lane and not seen[job.lane] then
    seen[job.lane] = true
    local head = load(lane_head(job.lane) or '')
    if head and call('HEXISTS', K.paused, 'queue:' .. head.queue) == 0 then
      local blocked_for = now - math.max(tonumber(waiting[i + 1]), whole(call('HGET', head.key, 'head_since')))
      if blocked_for >= too_long then
        witness = witness or job.id
        found[#found + 1] = {job.lane, head.id, head.task, head.phase or '', blocked_for}
        if #found == ENOUGH then break end
      end
    end
  end
end

if witness or stop < past then
  call('HSET', K.settings, bookmark, witness and '0\n' .. witness or stop)
else
  call('HDEL', K.settings, bookmark)
end
return {stop >= past and start == first and 1 or 0, found}
