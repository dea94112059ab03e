#!lua flags=allow-oom
-- A supervisor settles runs for a child that is stuck or dead.
-- ARGV[1]: msgpack of {holder, outcomes, whether to hand back all its other claims and shut it}.
-- Returns 1 when done, or 0 if the holder has more claims to hand back.
-- include settle
-- include outcomes

local holder, outcomes, close = unpack(cmsgpack.unpack(ARGV[1]))
settle_all(holder, {}, outcomes)
local complete = not close or close_holder(holder, 'handback', {is_reported = true})
save_history()
return done(complete and 1 or 0)
