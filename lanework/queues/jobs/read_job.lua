#!lua flags=no-writes
-- Reads fields of one job. ARGV: its id, then the fields. jobs/_reading.lua has what it returns.
-- include jobs/_reading

return read_job(unpack(ARGV))
