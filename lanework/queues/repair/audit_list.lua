#!lua flags=no-writes
-- One page of a list, for its strays: entries that do not stand for an accepted job that belongs there.
-- ARGV: the queue; 'ready', 'deferred', 'scheduled', 'running' or 'dead'; the cursor.
-- Returns {the next cursor, entries looked at, {strays}}.
-- include jobs/_job

local queue, kind, cursor = ARGV[1], ARGV[2], ARGV[3]
local PAGE = 500
local SETS = {deferred = K.deferred, scheduled = K.scheduled, running = K.wip, dead = K.failed}

local entries = {}
if kind == 'ready' then
  -- From the back, so that claims at the front do not move entries past the cursor.
  entries = call('LRANGE', K.queue .. queue, 0 - cursor - PAGE, -1 - cursor)
  cursor = #entries < PAGE and '0' or format('%d', cursor + PAGE)
else
  local page = call('ZSCAN', SETS[kind] .. queue, cursor, 'COUNT', PAGE)
  cursor = page[1]
  for i = 1, #page[2], 2 do entries[#entries + 1] = page[2][i] end
end

local strays = {}
for _, entry in ipairs(entries) do
  local job = load(kind == 'running' and string.match(entry, '^[^:]*') or entry)
  if not (job and (job.phase == kind or STATUS[job.phase] == kind)) then strays[#strays + 1] = entry end
end
return {cursor, #entries, strays}
