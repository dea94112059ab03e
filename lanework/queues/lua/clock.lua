#!lua flags=no-writes
-- Returns Redis's time in milliseconds.
-- include base

return now
