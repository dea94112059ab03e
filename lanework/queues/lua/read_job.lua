#!lua flags=no-writes
-- Reads fields of one job. ARGV: its id, then the fields.
-- Returns {now, values}; {now} if only its idempotency record is left, so it finished; the id of
-- the job that this one proved a duplicate of; or nil.
-- include idempotency

local key = K.job .. ARGV[1]
if call('TYPE', key).ok == 'hash' then return {now, call('HMGET', key, unpack(ARGV, 2))} end
if whole(call('ZSCORE', K.idempotency_expiry, ARGV[1])) > now then return {now} end
local owner = receipt_for(ARGV[1])
return owner ~= ARGV[1] and owner or nil
