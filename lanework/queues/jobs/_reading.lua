-- What a handle on a job reads.
-- include enqueue/_idempotency

-- Returns {now, values}; {now} if only its idempotency record is left, so it finished; the id of the job that
-- this one proved a duplicate of; or, where there is no job, the latest end of one that has left the history.
local function read_job(id, ...)
  local key = K.job .. id
  if call('TYPE', key).ok == 'hash' then return {now, call('HMGET', key, ...)} end
  if has_finished(id) then return {now} end
  local owner = receipt_for(id)
  return owner ~= id and owner or whole(call('HGET', K.settings, 'forgotten'))
end
