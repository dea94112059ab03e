#!lua
-- Stores a signal's value, unless one stands, and wakes the first of the jobs that wait for it. Maintenance wakes
-- the rest.
-- Input: ARGV is the sender (enqueue/_sender.lua), the kind of producer (history/_memory.lua), the name, the value,
--   the milliseconds for which it stands, an id that makes a repeated call harmless, and '1' to keep a receipt of that.
-- Output: 1 if the value is this call's, 0 if another stands, or 'stop' if the sender must stop.
-- Errors: OOM if Redis is full or nearly so.
-- include workflows/_signals
-- include enqueue/_idempotency
-- include enqueue/_sender
-- include history/_memory

local sender, kind, name, value, milliseconds, id, keeps_receipt = unpack(ARGV)
if must_stop(sender) then return 'stop' end
if keeps_receipt == '1' and receipt_for(id) then return 1 end
-- A job that waits for it may be what frees memory.
producer_kind = call('EXISTS', K.signal_waiters .. name) == 1 and 'follow-up' or kind

local token, standing = string.sub(redis.sha1hex(id), 1, SIGNAL_TOKEN_BYTES), standing_signal(name)
if not standing then
  require_memory()
  stamp_format()
  store_signal(name, token, value, tonumber(milliseconds))
  deliver_signal(name)
end
if keeps_receipt == '1' then keep_receipt(id, id) end
return done((not standing or standing == token) and 1 or 0)
