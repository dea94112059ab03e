-- Acts on the messages about signals and calls. Each function is given the sender's address first.
-- Invariant: the answer to a call is kept even if it comes before shards/messages/wait_elsewhere.lua has linked it.
-- include workflows/_wait_ends

local function on_await_signal(from, name, id)
  local _, value = standing_signal(name)
  if value then return send(from, 'wait ended', id, name, 'D' .. value, false) end
  call('ZADD', K.signal_waiters .. name, 'NX', now_text, id .. '@' .. from)
end

local function on_wait_ended(_, id, name, record, called)
  local job = load(id)
  if not job or has_ended(job) then return end
  local wait = read_wait(job, name)
  if wait and (called and wait.called == called or not called and wait.kind == 'signal') then
    end_wait(job, name, record, true)
  elseif called and call('HDEL', job.key, 'calling:' .. name) == 1 then
    record_wait(job, name, record)
  end
end

local function on_wait_dropped(from, id, name, called, abandons)
  local waiter = id .. '@' .. from
  if not called then return call('ZREM', K.signal_waiters .. name, waiter) end
  call('ZREM', K.callers .. called, waiter .. ' ' .. name)
  if abandons then
    call('SADD', K.abandoned, called)
    cancel_abandoned()
  end
end
