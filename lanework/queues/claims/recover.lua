#!lua flags=allow-oom
-- A supervisor settles runs for a child that is stuck or dead.
-- ARGV[1]: msgpack of {consumer, outcomes, whether to hand back all its other claims and shut it}.
-- Returns 1 when done, or 0 if the consumer has more claims to hand back.
-- include claims/_acknowledge
-- include claims/_outcomes

local consumer, outcomes, close = unpack(cmsgpack.unpack(ARGV[1]))
acknowledge_all(consumer, {}, outcomes)
local complete = not close or close_consumer(consumer, 'requeue', {is_reported = true})
save_history()
return done(complete and 1 or 0)
