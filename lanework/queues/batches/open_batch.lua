#!lua
-- Starts a batch and admits its callback, or opens a batch again. One that has ended stays as it is.
-- Input: ARGV is
--   the sender (enqueue/_sender.lua)
--   the digest by which the sender knows a batch that has no id (batches/_batch_reuse.lua), or ''
--   the batch's id, and the token that will seal it
--   on_dead, '1' to keep results or '', and its failure handler (workflows/_failure_handlers.lua) or ''
--   the id of the calling job, or ''
--   the id of the outbox's row that this call stands for, or ''
--   the callback, if there is one, as enqueue/enqueue.lua takes a job
-- Output: {'open', the batch's id, the id of the batch to put jobs in or '' for none}, or {a refusal, its detail}, or
--   {'member'} if the calling job is in this batch or the row was sent before, so that nothing changes, or
--   'stop' if the sender must stop.
-- Errors: OOM if Redis is full, or too nearly so for the callback.
-- format: keep
-- include enqueue/_admission
-- include batches/_batch_reuse

local sender, digest, given_id, token, on_dead, keep_results, on_failure, caller, receipt = unpack(ARGV)
local callback_id, queue, task, data, lane, json = unpack(ARGV, 10, 15)
if must_stop(sender) then return 'stop' end
if on_failure ~= '' and is_older_format then return {'older format', ''} end
-- A row that is sent again must not open a batch that a later row has sealed.
if receipt ~= '' and receipt_for(receipt) then return {'member'} end

-- `token` stands for the `with` block that fills the batch. Only that block may seal it. In a job that runs
-- again, batches/_batch_reuse.lua finds the earlier run's block, and may give it a `spare` batch for new work.
local opened = digest ~= '' and opened_batches(sender, digest, token)
local block = opened and take_block(opened, token, given_id) or {id = given_id}
local id = block.spare or block.id
local key, options = K.batch .. id, not block.spare and json and cjson.decode(json)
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
  local refusal, detail = add_existing_to_batches(callback, (batches_to_join(options)))
  if refusal then return {refusal, detail} end
elseif options then
  options.callback_of, producer_kind = id, options.producer or producer_kind
  local admitted, refusal, detail = admit_new(callback_id, queue, task, data, lane, options)
  if not admitted then return done({refusal, detail}) end
  call('HSET', key, 'callback', callback_id, 'callback_task', task)
end
if not state then
  stamp_format()
  call('HSET', key, 'on_dead', on_dead, 'created', now_text)
  if keep_results ~= '' then call('HSET', key, 'keep_results', '1') end
  call('ZADD', K.batches, now_text, id)
end
if on_failure ~= '' and not block.spare then call('HSETNX', key, 'on_failure', on_failure) end
if receipt ~= '' then keep_receipt(receipt, callback or receipt) end
call('HSET', key, 'state', 'open', 'filler', token)
if opened then save_opened(opened) end
return done({'open', block.id, id})
