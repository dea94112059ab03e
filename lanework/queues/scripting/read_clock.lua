#!lua flags=no-writes
-- Reads Redis's clock.
-- Input: none.
-- Output: the time in milliseconds.
-- Errors: none.
-- include scripting/_base

return now
