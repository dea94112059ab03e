-- A job that reads results which other shards keep for it. Its field `read_on` has their addresses.
-- There it is a reader (history/_readers.lua) for as long as K.remote_readers has its reference.
-- Invariant: each of those shards is told when the job ends.
-- include jobs/_job

local function read_on(job, address)
  local addresses = call('HGET', job.key, 'read_on') or ' '
  if not string.find(addresses, ' ' .. address .. ' ', 1, true) then
    set_metadata(job, 'read_on', addresses .. address .. ' ')
  end
end

local function stop_reading_elsewhere(job)
  local addresses, callback_of = unpack(call('HMGET', job.key, 'read_on', 'callback_of'))
  local batch, home = split_reference(callback_of or '')
  for address in string.gmatch(addresses or '', '%d+') do
    send(address, 'reader ended', job.id, address == home and batch or false)
  end
end

-- For a batch whose callback has ended, or that is gone. Its jobs' shards need not keep their results any longer.
local function release_batch_results(id)
  local key = K.batch .. id
  for address in string.gmatch(call('HGET', key, 'read_on') or '', '%d+') do
    send(address, 'reader ended', '/' .. id, false)
  end
  call('HDEL', key, 'read_on')
  call('HSET', key, 'is_read', '1')
end
