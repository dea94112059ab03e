#!lua flags=no-writes
-- Reads the counts and the lengths of every queue's lists, at one moment.
-- Input: ARGV = nothing, or the most fields of K.counts and the most queues that it may read.
-- Output: {K.counts as fields and values, {{queue, {kind of list, its length, ...}}, ...}}, or nil if there
--   are more than it may read. The kind 'due' counts the scheduled jobs whose time has come.
-- Errors: none.
-- include repair/_list_checks
-- include scripting/_many_queues

if ARGV[1] and (call('HLEN', K.counts) > tonumber(ARGV[1]) or call('SCARD', K.queues) > tonumber(ARGV[2])) then
  return nil
end

-- A queue that an RQ tool has deleted is still in the counts.
local counts, queues = call('HGETALL', K.counts), {}
for i = 1, #counts, 2 do
  local queue = string.match(counts[i], '^accepted\n([^\n]+)')
  if queue then queues[queue] = true end
end
for _, queue in ipairs(known_queues()) do queues[queue] = true end

local rows = {}
for queue in pairs(queues) do
  local lengths = {'due', call('ZCOUNT', K.scheduled .. queue, '-inf', format('%.3f', now / 1000))}
  for kind, prefix in pairs(LISTS) do
    lengths[#lengths + 1] = kind
    lengths[#lengths + 1] = call(kind == 'ready' and 'LLEN' or 'ZCARD', prefix .. queue)
  end
  rows[#rows + 1] = {queue, lengths}
end
return {counts, rows}
