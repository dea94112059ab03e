#!lua flags=allow-oom
-- Replaces an entry of K.samples, if it is still there. ARGV: the entry, and what takes its place.
-- include scripting/_base

local position = call('LPOS', K.samples, ARGV[1], 'RANK', -1)
if position then call('LSET', K.samples, position, ARGV[2]) end
return 1
