#!lua flags=allow-oom
-- Replaces an entry of the time series in K.samples, if it is still there.
-- Input: ARGV = the entry; what takes its place.
-- Output: 1.
-- Errors: none.
-- include scripting/_base

local position = call('LPOS', K.samples, ARGV[1], 'RANK', -1)
if position then call('LSET', K.samples, position, ARGV[2]) end
return 1
