#!lua flags=no-writes
-- Finds, on one page of a list, the entries that must not be counted as accepted jobs.
-- Input: ARGV = the queue; a kind of list, from `LISTS`; the cursor, which starts as 0.
-- Output: {the next cursor or '0' at the end, entries read, {those whose job does not belong in the list}}.
-- Errors: none.
-- include repair/_list_checks

local PAGE = 500
local kind, cursor = ARGV[2], ARGV[3]
local key, entries = LISTS[kind] .. ARGV[1], {}
if kind == 'ready' then
  -- From the back, so that claims at the front do not move entries past the cursor.
  entries = call('LRANGE', key, 0 - cursor - PAGE, -1 - cursor)
  cursor = #entries < PAGE and '0' or format('%d', cursor + PAGE)
else
  local page = call('ZSCAN', key, cursor, 'COUNT', PAGE)
  cursor = page[1]
  for i = 1, #page[2], 2 do entries[#entries + 1] = page[2][i] end
end

local uncounted = {}
for _, entry in ipairs(entries) do
  if not belongs_in(kind, load(id_in(kind, entry))) then uncounted[#uncounted + 1] = entry end
end
return {cursor, #entries, uncounted}
