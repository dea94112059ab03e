#!lua
-- Starts a batch, or opens it again. One that has ended stays as it is.
-- ARGV: its id, on_dead, a token to seal it with, the calling job or '', then the callback as in enqueue.lua.
-- Returns {}, {refusal, its detail}, or 'member' to a job of the batch, which leaves it as it is.
-- include intake

local id, on_dead, filler, caller, callback_id, queue, task, data, lane = unpack(ARGV)
local key, options = K.batch .. id, ARGV[10] and cjson.decode(ARGV[10])
local state, callback, callback_task = unpack(call('HMGET', key, 'state', 'callback', 'callback_task'))

if state and task and task ~= callback_task then return {'other callback', callback_task or ''} end
local own, others = unpack(call('HMGET', K.job .. caller, 'batch', 'batches'))
if own == id or string.find(' ' .. (others or '') .. ' ', ' ' .. id .. ' ', 1, true) then return 'member' end

if state then
  if not is_under_way(state) then return {} end
  if options and callback then
    local refusal, detail = gather_existing(callback, (batches_to_join(options)))
    if refusal then return {refusal, detail} end
  end
else
  if task then
    local taken, refusal, detail = take_in(callback_id, queue, task, data, lane ~= '' and lane, options)
    if not taken then return done({refusal, detail}) end
    call('HSET', key, 'callback', callback_id, 'callback_task', task)
  end
  stamp_format()
  call('HSET', key, 'on_dead', on_dead, 'created', now_text)
  call('ZADD', K.batches, now_text, id)
end
call('HSET', key, 'state', 'open', 'filler', filler)
return done({})
