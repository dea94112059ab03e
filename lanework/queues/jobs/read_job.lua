#!lua flags=no-writes
-- Reads fields of one job.
-- Input: ARGV is the job's id, then the names of the fields.
-- Output: as `read_job` in jobs/_lookup.lua.
-- Errors: none.
-- include jobs/_lookup

return read_job(unpack(ARGV))
