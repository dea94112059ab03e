-- Signals. K.signals maps a name to its sender's token and its value, and K.signal_expiry says when that goes.
-- K.undelivered has the names whose waiting jobs have not all been given the value yet.
-- Invariants:
--   A value stands until it has expired and is delivered. Only then can the name take another.
--   'signal_bytes' in K.settings is about what the values take.
-- include workflows/_waits
-- include history/_expiring_records

local SIGNAL_TOKEN_BYTES, SIGNAL_BYTES = 12, 200

-- The token and the value, if one stands.
local function standing_signal(name)
  local expiry = tonumber(call('ZSCORE', K.signal_expiry, name))
  local stands = expiry and (is_unexpired(expiry) or call('SISMEMBER', K.undelivered, name) == 1)
  local signal = stands and call('HGET', K.signals, name)
  if signal then return string.sub(signal, 1, SIGNAL_TOKEN_BYTES), string.sub(signal, SIGNAL_TOKEN_BYTES + 1) end
end

local function forget_signal(name)
  local size = call('HSTRLEN', K.signals, name)
  if call('HDEL', K.signals, name) == 1 and add(K.settings, 'signal_bytes', 0 - size - SIGNAL_BYTES) <= 0 then
    call('HDEL', K.settings, 'signal_bytes')
  end
  call('ZREM', K.signal_expiry, name)
end

local function store_signal(name, token, value, milliseconds)
  forget_signal(name)
  call('ZADD', K.signal_expiry, format('%d', now + milliseconds), name)
  if call('EXISTS', K.signal_waiters .. name) == 1 then call('SADD', K.undelivered, name) end
  call('HSET', K.signals, name, token .. value)
  add(K.settings, 'signal_bytes', #token + #value + SIGNAL_BYTES)
end

-- Gives a signal's value to some of the jobs that wait for it, the earliest first. Returns true if some may be left.
local function deliver_signal(name)
  local MOST_JOBS, MOST_BYTES = 150, 4 * 1024 * 1024
  local key, _, value = K.signal_waiters .. name, standing_signal(name)
  local at_once = value and math.min(MOST_JOBS, math.ceil(MOST_BYTES / (#value + 1)))
  for _, id in ipairs(value and call('ZRANGE', key, 0, at_once - 1) or {}) do
    local job = load(id)
    send_about(id, 'wait ended', name, 'D' .. value, false)
    if not (job and end_wait(job, name, 'D' .. value)) then call('ZREM', key, id) end
  end
  if value and call('EXISTS', key) == 1 then return true end
  call('SREM', K.undelivered, name)
end

-- Returns true if there are more to expire.
local function expire_signals(limit)
  local names = call('ZRANGE', K.signal_expiry, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, limit)
  for _, name in ipairs(names) do
    if call('SISMEMBER', K.undelivered, name) == 1 then return false end
    forget_signal(name)
  end
  return #names == limit
end

-- For a run that asks for a sleep or a signal, with this long to wait or '' for no end. Returns the wait's record.
local function ask_to_wait(job, name, kind, milliseconds)
  local record = call('HGET', K.steps .. job.id, name)
  if not record then
    local value = kind == 'signal' and select(2, standing_signal(name))
    if value then return record_wait(job, name, 'D' .. value) end
    begin_wait(job, name, {kind = kind, deadline = milliseconds == '' and 0 or now + milliseconds})
  end
  local wait = read_wait(job, name)
  if wait and wait.deadline > 0 and wait.deadline <= now then reach_deadline(job, name, wait) end
  return call('HGET', K.steps .. job.id, name)
end
