-- A lock is a hash and a line, which exist only while someone holds it or waits for it.
--   lock:state:<name>  '#holder', '#fence', and for each ticket the time at which its lease ends. '#lease' is
--                      the length of the holder's, and '#place-lease' the longest of a waiter's.
--                      '#doubted' is when the holder's was first found to have ended
--   lock:line:<name>   the waiting tickets, scored by when they first asked
--   lock-bell:<bell>   tickets whose turn has come. A ticket is '<bell>.<n>', and a process has one bell
--   locks              the names, scored by the last of their leases
-- include scripting/_base

local FORMAT_1_LEASE, SWEEP_AGAIN = 30000, 1000
local drops_left = 200

local function lock_named(name)
  return {name = name, state = K.lock .. 'state:' .. name, line = K.lock .. 'line:' .. name}
end

local function wakeup_key_of(ticket)
  return K.lock_wakeup .. string.match(ticket, '^[^.]*')
end

local function wake_waiter(ticket)
  if not call('LPOS', wakeup_key_of(ticket), ticket) then call('RPUSH', wakeup_key_of(ticket), ticket) end
end

local function leave_line(lock, ticket)
  call('ZREM', lock.line, ticket)
  call('LREM', wakeup_key_of(ticket), 0, ticket)
end

local function drop(lock, ticket)
  if call('HGET', lock.state, '#holder') == ticket then call('HDEL', lock.state, '#holder', '#fence', '#doubted') end
  call('HDEL', lock.state, ticket)
  leave_line(lock, ticket)
end

-- A lease also seems to have ended when Redis's clock steps forward. A live holder renews three times in a
-- lease, so it is dead once half a lease has really passed. Returns how much longer that takes to know.
-- A waiter has `watched` the lease end at `watched.ends` for `watched.time`, by its own clock.
local function doubt_left(lock, ends, lease, watched)
  local enough = floor(lease / 2)
  local clock = redis.pcall('HMGET', K.clock, 'seen', 'steady_since')
  local seen, steady_since = whole(clock[1]), whole(clock[2])
  if math.abs(now - seen) <= enough and now - steady_since >= enough then return 0 end
  if watched then return enough - (watched.ends == ends and watched.time or 0) end
  -- A caller that tries only once has nothing but Redis's clock, unless a worker or scheduler watches that.
  local doubted = whole(call('HGET', lock.state, '#doubted'))
  if doubted == 0 or doubted > now then
    doubted = now
    call('HSET', lock.state, '#doubted', now_text)
  end
  return seen >= doubted and enough or doubted + enough - now
end

-- Drops those at the front whose leases have ended. Returns the holder or else the first waiter, the end of
-- its lease, the time until it may be dropped, and whether it holds. Returns nothing if the lock is unused.
local function front(lock, watched)
  while true do
    local f = call('HMGET', lock.state, '#holder', '#lease', '#place-lease')
    local holder, lease = f[1], f[f[1] and 2 or 3]
    lease = lease and whole(lease) or FORMAT_1_LEASE
    local ticket = holder or call('ZRANGE', lock.line, 0, 0)[1]
    if not ticket then
      call('DEL', lock.state)
      call('ZREM', K.locks, lock.name)
      return
    end
    local ends = whole(call('HGET', lock.state, ticket))
    -- The clock has stepped back. A waiter that lives will bring its place back with it.
    if ends > now + lease then
      ends = holder and now + lease or now
      call('HSET', lock.state, ticket, format('%d', ends))
    end
    local left = holder and ends <= now and doubt_left(lock, ends, lease, watched) or ends - now
    if left > 0 or drops_left <= 0 then return ticket, ends, math.max(left, 0), holder and true end
    drops_left = drops_left - 1
    drop(lock, ticket)
  end
end

-- Forgets up to `most` locks whose every user has died. Returns true if there may be more.
local function sweep_locks(most)
  local names = call('ZRANGE', K.locks, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, most)
  for _, name in ipairs(names) do
    local ticket, ends = front(lock_named(name))
    if ticket and drops_left > 0 then call('ZADD', K.locks, format('%d', math.max(ends, now + SWEEP_AGAIN)), name) end
  end
  return #names == most or drops_left <= 0
end
