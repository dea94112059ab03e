#!lua flags=allow-oom
-- Records losses that an operator has explained. ARGV: for each queue, its name and its new total.
-- A total, not an increase, so that running this twice changes nothing.
-- include scripting/_base

for i = 1, #ARGV, 2 do call('HSET', K.counts, 'written_off\n' .. ARGV[i] .. '\n', ARGV[i + 1]) end
return 1
