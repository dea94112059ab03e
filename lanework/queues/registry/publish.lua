#!lua flags=allow-oom
-- Publishes a worker's task specs and queue limits, for producers that lack its code.
-- Input: ARGV[1] = msgpack of {{task = its spec}, {queue = max_waiting, or 0 for none}}.
-- Output: 1.
-- Errors: none.
-- include scripting/_base

local tasks, queues = unpack(cmsgpack.unpack(ARGV[1]))
stamp_format()
for name, spec in pairs(tasks) do buffer('HSET', K.tasks, name, spec) end
for name, max_waiting in pairs(queues) do
  local field = 'max_waiting:' .. name
  if max_waiting > 0 then call('HSET', K.settings, field, max_waiting) else call('HDEL', K.settings, field) end
end
return done(1)
