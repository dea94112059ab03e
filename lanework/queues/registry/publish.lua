#!lua flags=allow-oom
-- A worker tells producers that lack its code about its tasks and queues.
-- ARGV[1]: msgpack of {{task = its description}, {queue = max_waiting, or 0 for none}}.
-- include scripting/_base

local tasks, queues = unpack(cmsgpack.unpack(ARGV[1]))
stamp_format()
for name, description in pairs(tasks) do batch('HSET', K.tasks, name, description) end
for name, max_waiting in pairs(queues) do
  local field = 'max_waiting:' .. name
  if max_waiting > 0 then call('HSET', K.settings, field, max_waiting) else call('HDEL', K.settings, field) end
end
return done(1)
