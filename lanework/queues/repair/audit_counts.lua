#!lua flags=no-writes
-- The counts and the lengths of the lists, at one moment.
-- Returns {K.counts as fields and values, {{queue, ready, deferred, scheduled, running, dead}, ...}}.
-- include scripting/_base

-- A queue that an RQ tool has deleted is still in the counts.
local counts, queues = call('HGETALL', K.counts), {}
for i = 1, #counts, 2 do
  local queue = string.match(counts[i], '^accepted\n([^\n]+)')
  if queue then queues[queue] = true end
end
for _, key in ipairs(call('SMEMBERS', K.queues)) do queues[string.sub(key, #(K.queue) + 1)] = true end

local lengths = {}
for queue in pairs(queues) do
  lengths[#lengths + 1] = {
    queue, call('LLEN', K.queue .. queue), call('ZCARD', K.deferred .. queue),
    call('ZCARD', K.scheduled .. queue), call('ZCARD', K.wip .. queue), call('ZCARD', K.failed .. queue),
  }
end
return {counts, lengths}
