#!lua flags=no-writes
-- Counts for each queue, all at one moment. ARGV: the queues, or none for all.
-- Returns msgpack of a list of maps, with the fields of `QueueState`.
-- include crew

local names = ARGV
if #names == 0 then
  names = {}
  for i, key in ipairs(call('SMEMBERS', K.queues)) do names[i] = string.sub(key, #(K.queue) + 1) end
  table.sort(names)
end

-- The milliseconds of a UTC time as RQ writes it, to the second, or 0.
local function moment(text)
  local year, month, day, hour, minute, second = string.match(text or '', '^(%d%d%d%d)-(%d%d)-(%d%d)T(%d%d):(%d%d):(%d%d)')
  if not year then return 0 end
  year, month = year - (tonumber(month) < 3 and 1 or 0), (month + 9) % 12 -- so that a leap day ends its year
  local days = floor(year * 365.25) - floor(year / 100) + floor(year / 400) + floor((153 * month + 2) / 5) + day - 719469
  return (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000
end

local function oldest_wait(queue)
  local since = now
  local head = call('LINDEX', K.queue .. queue, 0)
  local f = head and redis.pcall('HMGET', K.job .. head, 'phase', 'ready', 'enqueued_at') or {}
  -- A job from stock RQ or the direct call has no phase until a worker has time to adopt it.
  local ready = f[1] and whole(f[2]) or moment(f[3])
  if ready > 0 then since = ready end
  -- Stock RQ scores its own deferred jobs in seconds, or not at all.
  local deferred = call('ZRANGE', K.deferred .. queue, 1e12, now_text, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  return now - math.min(since, tonumber(deferred) or now)
end

local function parked_in(queue)
  local limited, paused = 0, 0
  for _, group in ipairs(call('SRANDMEMBER', K.groups .. queue, 1000)) do
    local size = call('LLEN', K.parked .. group)
    if call('HEXISTS', K.paused, 'task:' .. (split(group)[2] or '')) == 1 then paused = paused + size
    else limited = limited + size end
  end
  return limited, paused
end

local function live_workers(queue)
  local regular, rescue = 0, 0
  for _, key in ipairs(call('SMEMBERS', K.queue_crew .. queue)) do
    if whole(call('ZSCORE', K.crew, string.sub(key, #(K.worker) + 1))) > now then
      if call('HEXISTS', key, 'rescue') == 1 then rescue = rescue + 1 else regular = regular + 1 end
    end
  end
  return regular, rescue
end

local states = {}
for i, queue in ipairs(names) do
  local next_due = call('ZRANGE', K.scheduled .. queue, 0, 0, 'WITHSCORES')[2]
  local deferred = call('ZCARD', K.deferred .. queue)
  local state = {
    name = queue, ready = call('LLEN', K.queue .. queue), deferred = deferred,
    blocked = math.min(whole(call('HGET', K.blocked, queue)), deferred),
    scheduled = call('ZCARD', K.scheduled .. queue), running = call('ZCARD', K.wip .. queue),
    finished = call('ZCARD', K.finished .. queue), dead = call('ZCARD', K.failed .. queue),
    oldest_age = oldest_wait(queue) / 1000, next_due = next_due and next_due - now / 1000,
    paused = call('HEXISTS', K.paused, 'queue:' .. queue) == 1,
    closed = call('HEXISTS', K.settings, 'closed:' .. queue) == 1,
    last_worker = call('HGET', K.served, queue) or nil, stock_worker = stock_worker(queue),
    rescue_deaths = whole(split(call('HGET', K.rescues, queue) or '')[3]),
  }
  state.after = call('ZCOUNT', K.deferred .. queue, 'inf', 'inf')
  state.releasing = state.after > 0 and call('EXISTS', K.releasing) == 1
  state.limited, state.of_paused_tasks = parked_in(queue)
  state.workers, state.rescue_workers = live_workers(queue)
  states[i] = state
end
return cmsgpack.pack(states)
