#!lua flags=allow-oom
-- Takes the strays, which are the ids of deleted and ended jobs, out of one slice of a ready list.
-- Input: ARGV = the queue; the offset of the slice.
-- Output: the next offset, or nil at the end.
-- Errors: none.
-- include repair/_list_checks

local SLICE, MARK = 500, '#stale'
local key, offset, removed = K.queue .. ARGV[1], tonumber(ARGV[2]), 0

local ids = call('LRANGE', key, offset, offset + SLICE - 1)
for i, id in ipairs(ids) do
  if is_stray('ready', id) then
    call('LSET', key, offset + i - 1, MARK)
    removed = removed + 1
  end
end
if removed > 0 then call('LREM', key, removed, MARK) end
return #ids == SLICE and offset + SLICE - removed or nil
