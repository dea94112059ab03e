#!lua flags=allow-oom
-- Raises an alert for a one-off event.
-- Input: ARGV = its kind, subject, message and owner; the milliseconds for which it stays open.
-- Output: 1.
-- Errors: none.
-- include alerts/_alerts

raise(ARGV[1], ARGV[2], ARGV[3], ARGV[4], 0, tonumber(ARGV[5]))
return 1
