#!lua flags=allow-oom
-- Lets one scheduler at a time run a queue's rescue worker. K.rescues holds '<scheduler>\n<until>\n<deaths>'.
-- ARGV: the queue, the scheduler, how long its turn lasts, and
--   'hold' to take or keep the turn; 'died' with the deaths so far; 'done' when the worker ended cleanly.
-- Returns 1 if the caller has the turn.
-- include base

local queue, scheduler, action = ARGV[1], ARGV[2], ARGV[4]
local record = split(call('HGET', K.rescues, queue) or '')
if record[1] ~= scheduler and whole(record[2]) > now then return 0 end
if action == 'done' then
  call('HDEL', K.rescues, queue)
else
  local deaths = action == 'died' and ARGV[5] or whole(record[3])
  call('HSET', K.rescues, queue, scheduler .. '\n' .. format('%d', now + ARGV[3]) .. '\n' .. deaths)
end
return 1
