#!lua flags=no-writes
-- Reads fields of one job. ARGV: its id, then the fields. lib/reading.lua has what it returns.
-- include reading

return read_job(unpack(ARGV))
