#!lua flags=allow-oom
-- Removes the records of a worker or a scheduler that is stopping cleanly.
-- Input: ARGV = its name.
-- Output: 1.
-- Errors: none.
-- include registry/_workers

remove_worker(ARGV[1], true)
call('ZREM', K.schedulers, ARGV[1])
if call('HGET', K.settings, 'stand_in') == ARGV[1] then call('HDEL', K.settings, 'stand_in', 'stand_in_until') end
return 1
