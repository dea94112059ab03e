#!lua flags=allow-oom
-- Notes that an app declares these queues, so that no app on this Redis forgets them.
-- Input: ARGV = the queues.
-- Output: 1.
-- Errors: none.
-- include scripting/_base

for _, queue in ipairs(ARGV) do buffer('HSET', K.settings, 'declared:' .. queue, now_text) end
return done(1)
