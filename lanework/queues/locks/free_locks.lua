#!lua flags=allow-oom
-- Frees the locks of a process that its parent saw die, and drops its waiting tickets. One call does about 100 locks.
-- Input: ARGV is the text with which the process's tickets begin, and a ZSCAN cursor.
-- Output: the next cursor.
-- Errors: none.
-- include locks/_locks

local owner = ARGV[1]
local page = call('ZSCAN', K.locks, ARGV[2], 'COUNT', 100)
for i = 1, #page[2], 2 do
  local lock, has_dropped = lock_named(page[2][i]), false
  for _, ticket in ipairs(call('HKEYS', lock.state)) do
    if string.sub(ticket, 1, #owner) == owner then
      drop_ticket(lock, ticket)
      has_dropped = true
    end
  end
  if has_dropped then
    local first, _, _, holds = first_ticket(lock)
    if first and not holds then wake_waiter(first) end
  end
end
return page[1]
