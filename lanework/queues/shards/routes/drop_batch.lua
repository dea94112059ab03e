#!lua flags=allow-oom
-- Removes a batch that has just been started, and whose callback was refused.
-- Input: ARGV is the batch's id, and the token with which it was opened.
-- Output: 1 if it was removed, or 0 if it is in use.
-- Errors: none.
-- include scripting/_base

local f = call('HMGET', K.batch .. ARGV[1], 'filler', 'callback', 'total')
if f[1] ~= ARGV[2] or f[2] or f[3] then return 0 end
call('DEL', K.batch .. ARGV[1])
return call('ZREM', K.batches, ARGV[1])
