#!lua flags=allow-oom
-- Pauses or resumes a queue or task, closes or opens a queue, or pauses a limit for a time.
-- Input: ARGV = the action; the kind; the name; and for 'hold' the milliseconds. The action and kind are 'pause' or
--   'resume' with 'queue' or 'task', 'close' or 'open' with 'queue', or 'hold' or 'resume' with 'limit'.
--   To resume a limit also closes its breaker. Its name may then be that of one tenant's share.
-- Output: 1.
-- Errors: none.
-- format: keep
-- include limits/_limits

local action, kind, name = ARGV[1], ARGV[2], ARGV[3]
local field = kind .. ':' .. name

if action == 'pause' then
  call('HSETNX', K.paused, field, now_text)
elseif action == 'resume' then
  call('HDEL', K.paused, field)
  if kind == 'limit' then
    call('DEL', K.breaker .. field)
    call('ZREM', K.open_breakers, field)
  end
  if kind == 'queue' then to_wake[name] = true else open_limiter(field) end
elseif action == 'hold' then
  -- A shorter pause never cuts a longer one short.
  call('HSET', K.paused, field, format('%d', math.max(now + ARGV[4], uint(call('HGET', K.paused, field)))))
elseif action == 'close' then
  call('HSET', K.settings, 'closed:' .. name, now_text)
elseif action == 'open' then
  call('HDEL', K.settings, 'closed:' .. name)
end
return done(1)
