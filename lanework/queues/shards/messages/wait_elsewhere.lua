#!lua flags=allow-oom
-- Begins a run's wait for something that another shard has.
-- Input: ARGV is the sender (enqueue/_sender.lua), the wait's name, and one of these:
--   'signal', the address of the signal's shard, milliseconds or '', and its value if one stands
--   'intend', an id for the job that it is about to call. The first stands until the call is linked
--   'link', the called job's address and id, and '1' if the call made that job
-- Output: the wait's record, or for 'intend' the id that stands. Nil if the sender must stop.
-- Errors: none.
-- include workflows/_signals
-- include enqueue/_sender

local sender, name, action = unpack(ARGV)
local job, intent = claimed_job(string.match(sender, '^(.*) ([^ ]*)$')), 'calling:' .. name
-- A canceled job still links its call, so that the called job is canceled with it.
if not job or job.is_canceled and action ~= 'link' then return nil end

if action == 'intend' then
  local id = call('HGET', job.key, intent) or ARGV[4]
  set_metadata(job, intent, id)
  return id
end

local record, address = call('HGET', K.steps .. job.id, name), ARGV[4]
if action == 'link' then
  call('HDEL', job.key, intent)
  local wait = {kind = 'call', deadline = 0, called = ARGV[5], is_own = ARGV[6] == '1', address = address}
  return record or begin_wait(job, name, wait)
end
if not record and ARGV[6] then return record_wait(job, name, 'D' .. ARGV[6]) end
if not record then
  local deadline = ARGV[5] == '' and 0 or now + ARGV[5]
  begin_wait(job, name, {kind = 'signal', deadline = deadline, called = '', is_own = false, address = address})
  send(address, 'await signal', name, job.id)
end
return done(ask_to_wait(job, name, 'signal', ''))
