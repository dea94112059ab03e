#!lua flags=no-writes
-- Reads a signal.
-- Input: ARGV[1] is its name.
-- Output: its value, or nil if none stands.
-- Errors: none.
-- include workflows/_signals

local _, value = standing_signal(ARGV[1])
return value
