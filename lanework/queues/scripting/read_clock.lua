#!lua flags=no-writes
-- Returns Redis's time in milliseconds.
-- include scripting/_base

return now
