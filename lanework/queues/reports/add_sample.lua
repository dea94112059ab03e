#!lua flags=allow-oom
-- Adds '<time>\n<figures>' to K.samples, unless this minute has its entry. ARGV: the figures, how many to keep.
-- include scripting/_base

local last = whole(string.match(call('LINDEX', K.samples, -1) or '', '^%d+'))
if floor(last / 60000) == floor(now / 60000) then return 0 end
call('RPUSH', K.samples, now_text .. '\n' .. ARGV[1])
call('LTRIM', K.samples, 0 - ARGV[2], -1)
return 1
