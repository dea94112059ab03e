#!lua flags=allow-oom
-- Records the losses that an operator has explained.
-- Input: ARGV = for each queue, its name and its new total. As it is a total, a repeated call changes nothing.
-- Output: 1.
-- Errors: none.
-- include scripting/_base

for i = 1, #ARGV, 2 do call('HSET', K.counts, 'written_off\n' .. ARGV[i] .. '\n', ARGV[i + 1]) end
return 1
