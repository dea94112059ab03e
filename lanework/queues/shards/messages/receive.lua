#!lua flags=allow-oom
-- Acts on another shard's messages, in order. K.received has the number of the last from each sender, so a message
-- that is delivered again is passed over.
-- Input: ARGV is the sender's address, and then each message's number and its msgpack. Numbers sort as text.
-- Output: 1 if that has caused further messages, else 0.
-- Errors: none.
-- include shards/messages/_on_dependents
-- include shards/messages/_on_batches
-- include shards/messages/_on_waits
-- include shards/messages/_on_jobs
-- include shards/permits/_granting

local handlers = {
  ['depend'] = on_depend, ['parent ended'] = on_parent_ended, ['reader ended'] = on_reader_ended,
  ['cancel'] = on_cancel, ['callback'] = on_callback, ['join'] = on_join, ['list'] = on_list, ['move'] = on_move,
  ['leave'] = on_leave, ['died'] = on_died, ['handled'] = on_handled, ['await signal'] = on_await_signal,
  ['wait ended'] = on_wait_ended, ['wait dropped'] = on_wait_dropped, ['job'] = on_job, ['run ended'] = on_run_ended,
  ['permit wanted'] = on_permit_wanted, ['permit returned'] = on_permit_returned,
}

local from = ARGV[1]
local last = call('HGET', K.received, from) or ''
for i = 2, #ARGV, 2 do
  if ARGV[i] > last then
    local message = cmsgpack.unpack(ARGV[i + 1])
    handlers[message[1]](from, unpack(message, 2))
    buffer('HSET', K.received, from, ARGV[i])
  end
end
save_history()
return done(next(sent_to) and 1 or 0)
