-- Reading and moving one job. `phase` is where a job really is; RQ's tools can overwrite `status`.
-- include base

local STATUS = {
  ready = 'queued', running = 'started',
  lane = 'deferred', parked = 'deferred', after = 'deferred',
  delayed = 'scheduled', backoff = 'scheduled',
  finished = 'finished', dead = 'failed', canceled = 'canceled',
}

-- Returns nil where there is no job. A job that stock RQ wrote has no phase until a worker adopts it.
-- With `to_run`, its `since` and its payload follow.
local function load(id, to_run)
  local key, f = K.job .. id, nil
  if to_run then
    f = redis.pcall('HMGET', key, 'phase', 'status', 'origin', 'task', 'lane', 'more', 'since', 'data')
  else
    f = redis.pcall('HMGET', key, 'phase', 'status', 'origin', 'task', 'lane', 'more')
  end
  if not (f[1] or f[2]) and (f.err or call('EXISTS', key) == 0) then return nil end
  return {
    id = id, key = key, phase = STATUS[f[1]] and f[1], status = f[2], queue = f[3] or 'default',
    task = f[4] or '', lane = f[5], more = f[6],
  }, f[7], f[8]
end

local function move(job, phase, ...)
  job.phase, job.status = phase, STATUS[phase]
  call('HSET', job.key, 'phase', phase, 'status', job.status, ...)
end

-- Most jobs have none of the other fields, and `more` saves looking for them.
local function note(job, ...)
  job.more = '1'
  call('HSET', job.key, 'more', '1', ...)
end

local function noted(job, field)
  return job.more and call('HGET', job.key, field)
end

local function increase(job, field, amount)
  local value = whole(noted(job, field)) + amount
  note(job, field, value)
  return value
end

local function count(event, job)
  local counts = counts_of(job)
  counts[event] = (counts[event] or 0) + 1
end

local function make_ready(job, at_front, ...)
  move(job, 'ready', 'ready', now_text, ...)
  batch(at_front and 'LPUSH' or 'RPUSH', K.queue .. job.queue, job.id)
  ringing[job.queue] = true
end

local function defer(job, phase, ...)
  move(job, phase, ...)
  batch('ZADD', K.deferred .. job.queue, now_text, job.id)
end

local function undefer(job)
  batch('ZREM', K.deferred .. job.queue, job.id)
end

-- The timer starts with a serial number, so jobs that fall due together keep their order.
local function schedule(job, phase, at, ...)
  local timer = format('%014d', add(K.settings, 'serial', 1)) .. job.id
  move(job, phase, 'timer', timer, ...)
  set_timer(timer, at)
  batch('ZADD', K.scheduled .. job.queue, format('%.3f', at / 1000), job.id)
end

local function unschedule(job)
  batch('ZREM', K.due, call('HGET', job.key, 'timer') or '')
  call('HDEL', job.key, 'timer')
  batch('ZREM', K.scheduled .. job.queue, job.id)
end

-- Takes an id out of a list if it is near either end. One that stays is skipped when it is reached.
local function unlist(key, id)
  flush()
  for _, direction in ipairs({1, -1}) do
    if call('LPOS', key, id, 'RANK', direction, 'MAXLEN', 2000) then
      return call('LREM', key, direction, id)
    end
  end
end

local function search_entry(field, value, id)
  return field .. '\n' .. value .. '\0' .. id
end

local function index(job, field, value)
  if value then batch('ZADD', K.search, '0', search_entry(field, value, job.id)) end
end
