#!lua flags=allow-oom
-- Raises an alert for a one-off event. ARGV: its kind, subject, message, owner, and how long it stays open.
-- include alerts/_alerts

raise(ARGV[1], ARGV[2], ARGV[3], ARGV[4], 0, tonumber(ARGV[5]))
return 1
