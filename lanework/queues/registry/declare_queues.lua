#!lua flags=allow-oom
-- Notes that an app declares these queues, so that no app on this Redis forgets them. ARGV: the queues.
-- include scripting/_base

for _, queue in ipairs(ARGV) do batch('HSET', K.settings, 'declared:' .. queue, now_text) end
return done(1)
