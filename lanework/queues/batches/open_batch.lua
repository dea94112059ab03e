#!lua
-- Starts a batch, or opens it again. One that has ended stays as it is.
-- ARGV: the sender, the digest by which that job knows a batch with no id or '', the batch's id, a token to seal
-- it with, on_dead, '1' to keep results or '', the calling job or '', then the callback as in enqueue/enqueue.lua.
-- Returns {'open', the batch's id, that of the batch to put jobs in or '' for none}, 'stop',
-- {a refusal, its detail}, or {'member'} to a job of the batch, which leaves it as it is.
-- Keeps to the stored format.
-- include enqueue/_new_job
-- include batches/_batch_reuse

local sender, digest, given_id, filler, on_dead, keep_results, caller, callback_id, queue, task, data, lane = unpack(ARGV)
if must_stop(sender) then return 'stop' end

local opened = digest ~= '' and opened_batches(sender, digest, filler)
local block = opened and take_block(opened, filler, given_id) or {id = given_id}
local id = block.spare or block.id
local key, options = K.batch .. id, not block.spare and ARGV[13] and cjson.decode(ARGV[13])
local state, callback, callback_task = unpack(call('HMGET', key, 'state', 'callback', 'callback_task'))

if not opened then
  if state and task and task ~= callback_task then return {'other callback', callback_task or ''} end
  local own, others = unpack(call('HMGET', K.job .. caller, 'batch', 'batches'))
  if own == id or string.find(' ' .. (others or '') .. ' ', ' ' .. id .. ' ', 1, true) then return {'member'} end
end

if not is_under_way(state) and (state or id ~= given_id) then
  -- A job that repeats itself cannot know that the batch has ended, so its jobs are not refused.
  if opened then save_opened(opened) end
  return done({'open', block.id, opened and '' or id})
end

if options and callback then
  local refusal, detail = gather_existing(callback, (batches_to_join(options)))
  if refusal then return {refusal, detail} end
elseif options then
  options.callback_of = id
  local taken, refusal, detail = take_in(callback_id, queue, task, data, lane ~= '' and lane, options)
  if not taken then return done({refusal, detail}) end
  call('HSET', key, 'callback', callback_id, 'callback_task', task)
end
if not state then
  stamp_format()
  call('HSET', key, 'on_dead', on_dead, 'created', now_text)
  if keep_results ~= '' then call('HSET', key, 'keep_results', '1') end
  call('ZADD', K.batches, now_text, id)
end
call('HSET', key, 'state', 'open', 'filler', filler)
if opened then save_opened(opened) end
return done({'open', block.id, id})
