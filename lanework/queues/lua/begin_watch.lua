#!lua flags=allow-oom
-- Starts a check. Apps may share a Redis, and only the app that has a queue knows its options.
-- ARGV: 'scheduler' or 'worker', then the queues of the caller's app.
-- Returns {now, 1 if a scheduler has ever run, {queues that another app watches}}.
-- include base

local WATCH_LASTS = 20000

if ARGV[1] == 'scheduler' then call('HSETNX', K.settings, 'had_scheduler', '1') end
local own, others = {}, {}
for i = 2, #ARGV do own[ARGV[i]] = true end
for _, key in ipairs(call('SMEMBERS', K.queues)) do
  local queue = string.sub(key, #(K.queue) + 1)
  if own[queue] then
    batch('HSET', K.settings, 'watched:' .. queue, now_text)
  elseif whole(call('HGET', K.settings, 'watched:' .. queue)) + WATCH_LASTS > now then
    others[#others + 1] = queue
  end
end
return done({now, call('HEXISTS', K.settings, 'had_scheduler'), others})
