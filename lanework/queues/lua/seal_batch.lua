#!lua flags=allow-oom
-- Says that a batch has all its jobs. If someone has opened it since, that one will seal it.
-- ARGV: its id, and the token that it was opened with.
-- include endings

local key = K.batch .. ARGV[1]
local state, filler = unpack(call('HMGET', key, 'state', 'filler'))
if state == 'open' and filler == ARGV[2] then
  call('HSET', key, 'state', 'sealed')
  complete_if_done(ARGV[1])
end
save_history()
return done(nil)
