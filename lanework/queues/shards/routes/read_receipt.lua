#!lua flags=no-writes
-- Reads the receipt of an outbox's row.
-- Input: ARGV[1] is the row's id.
-- Output: the id of the job that it came to stand for, or nil.
-- Errors: none.
-- include enqueue/_idempotency

return receipt_for(ARGV[1]) or call('EXISTS', K.job .. ARGV[1]) == 1 and ARGV[1]
