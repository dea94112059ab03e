#!lua flags=allow-oom
-- Takes the ids of deleted and ended jobs out of one slice of a ready list. ARGV: the queue, an offset.
-- Returns the next offset, or nil at the end.
-- include jobs/_job

local SLICE, STALE = 500, '#stale'
local key, offset, removed = K.queue .. ARGV[1], tonumber(ARGV[2]), 0

local ids = call('LRANGE', key, offset, offset + SLICE - 1)
for i, id in ipairs(ids) do
  local job = load(id)
  -- A status that differs from the phase may be a new job to which stock RQ gave an old id.
  if not job or job.phase == job.status and (job.phase == 'canceled' or job.phase == 'finished') then
    call('LSET', key, offset + i - 1, STALE)
    removed = removed + 1
  end
end
if removed > 0 then call('LREM', key, removed, STALE) end
return #ids == SLICE and offset + SLICE - removed or nil
