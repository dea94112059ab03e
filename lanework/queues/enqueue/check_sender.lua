#!lua flags=no-writes
-- Tells a running job whether it must stop.
-- Input: ARGV[1] is the sender (enqueue/_sender.lua).
-- Output: 1 if the job is canceled or has lost its claim, else 0.
-- Errors: none.
-- include enqueue/_sender

return must_stop(ARGV[1]) and 1 or 0
