#!lua flags=no-writes
-- Returns 1 if a running job is canceled or has lost its claim. ARGV: the job, as enqueue/_sender.lua takes it.
-- include enqueue/_sender

return must_stop(ARGV[1]) and 1 or 0
