#!lua flags=allow-oom
-- Stores the number of shards and their tags, by which every other script then checks its caller.
-- Input: ARGV is the stored number that is expected ('' for none, or '*' for any), and then the fields of
--   shards/layout.py. With no fields, it removes them.
-- Output: 1, or 0 if the stored number is neither the expected one nor the new one.
-- Errors: none.
-- shards: any
-- include scripting/_base

local expected, count, tags, since = unpack(ARGV)
if expected ~= '*' and expected ~= (stored[4] or '') and count ~= (stored[4] or nil) then return 0 end
stamp_format()
if count then
  call('HSET', K.settings, 'shards', count, 'shard_tags', tags, 'shards_since', since)
else
  call('HDEL', K.settings, 'shards', 'shard_tags', 'shards_since')
end
return 1
