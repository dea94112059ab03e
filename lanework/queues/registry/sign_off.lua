#!lua flags=allow-oom
-- A worker or a scheduler leaves cleanly. ARGV: its name.
-- include registry/_workers

remove_worker(ARGV[1], true)
call('ZREM', K.schedulers, ARGV[1])
if call('HGET', K.settings, 'stand_in') == ARGV[1] then call('HDEL', K.settings, 'stand_in', 'stand_in_until') end
return 1
