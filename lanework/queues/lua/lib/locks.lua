-- A lock is a hash and a line, which exist only while someone holds it or waits for it.
--   lock:state:<name>  '#holder', '#fence', and for each ticket the time at which its lease ends
--   lock:line:<name>   the waiting tickets, scored by when they first asked
--   lock-bell:<bell>   tickets whose turn has come. A ticket is '<bell>.<n>', and a process has one bell
--   locks              the names, scored by the last of their leases
-- include base

local drops_left = 200

local function lock_named(name)
  return {name = name, state = K.lock .. 'state:' .. name, line = K.lock .. 'line:' .. name}
end

local function bell_of(ticket)
  return K.lock_bell .. string.match(ticket, '^[^.]*')
end

local function leave_line(lock, ticket)
  call('ZREM', lock.line, ticket)
  call('LREM', bell_of(ticket), 0, ticket)
end

local function drop(lock, ticket)
  if call('HGET', lock.state, '#holder') == ticket then call('HDEL', lock.state, '#holder', '#fence') end
  call('HDEL', lock.state, ticket)
  leave_line(lock, ticket)
end

-- Drops those at the front whose leases have ended. Returns the holder or else the first waiter, the end
-- of its lease, and whether it holds. Returns nothing if the lock is unused.
local function front(lock)
  while true do
    local holder = call('HGET', lock.state, '#holder')
    local ticket = holder or call('ZRANGE', lock.line, 0, 0)[1]
    if not ticket then
      call('DEL', lock.state)
      call('ZREM', K.locks, lock.name)
      return
    end
    local ends = whole(call('HGET', lock.state, ticket))
    if ends > now or drops_left <= 0 then return ticket, ends, holder and true end
    drops_left = drops_left - 1
    drop(lock, ticket)
  end
end

-- Forgets up to `most` locks whose every user has died. Returns true if there may be more.
local function sweep_locks(most)
  local names = call('ZRANGE', K.locks, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, most)
  for _, name in ipairs(names) do front(lock_named(name)) end
  return #names == most or drops_left <= 0
end
