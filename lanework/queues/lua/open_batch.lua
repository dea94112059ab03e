#!lua
-- Starts a batch, or opens it again. One that has ended stays as it is.
-- ARGV: its id, on_dead, a token that its filler will seal it with, then the callback as in enqueue.lua.
-- Returns {} or {refusal, its detail}.
-- include intake

local id, on_dead, filler, callback_id, queue, task, data, lane = unpack(ARGV)
local key, options = K.batch .. id, ARGV[9] and cjson.decode(ARGV[9])
local state, callback, callback_task = unpack(call('HMGET', key, 'state', 'callback', 'callback_task'))

if state then
  if task and task ~= callback_task then return {'other callback', callback_task or ''} end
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
