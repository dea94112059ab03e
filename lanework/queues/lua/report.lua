#!lua flags=allow-oom
-- Raises an alert for a one-off event. ARGV: its kind, subject, message, owner, and how long it stays open.
-- include alerts

raise({kind = ARGV[1], subject = ARGV[2], message = ARGV[3], owner = ARGV[4], lapses = now + ARGV[5]})
return 1
