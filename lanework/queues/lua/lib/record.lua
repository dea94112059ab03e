-- Reading and moving one job. `phase` is where a job really is; RQ's tools can overwrite `status`.
-- include base

local STATUS = {
  ready = 'queued', running = 'started',
  lane = 'deferred', parked = 'deferred', after = 'deferred',
  delayed = 'scheduled', backoff = 'scheduled',
  finished = 'finished', dead = 'failed', canceled = 'canceled',
}

-- Returns nil where there is no job. A job that stock RQ wrote has no phase until a worker adopts it.
local function load(id)
  local key = K.job .. id
  local f = redis.pcall('HMGET', key, 'phase', 'status', 'origin', 'task', 'lane', 'more')
  if not (f[1] or f[2]) and (f.err or call('EXISTS', key) == 0) then return nil end
  return {
    id = id, key = key, phase = STATUS[f[1]] and f[1], status = f[2], queue = f[3] or 'default',
    task = f[4] or '', lane = f[5], more = f[6],
  }
end

-- For a job that was found in a list of this queue. Its payload follows it. Each field read costs time.
local function load_to_run(id, queue)
  local key = K.job .. id
  local f = redis.pcall('HMGET', key, 'phase', 'status', 'task', 'lane', 'more', 'data')
  if not STATUS[f[1]] then return load(id), false end
  return {id = id, key = key, phase = f[1], status = f[2], queue = queue, task = f[3] or '', lane = f[4], more = f[5]}, f[6]
end

local function move(job, phase, ...)
  job.phase, job.status = phase, STATUS[phase]
  call('HSET', job.key, 'phase', phase, 'status', job.status, ...)
end

-- Most jobs have none of the other fields, and `more` saves looking for them.
local function noted(job, field)
  return job.more and call('HGET', job.key, field)
end

-- Stock RQ lets a producer use an id again. Adoption notes the `created_at` of the job that it saw.
local function is_unadopted(job)
  if not job.phase then return true end
  local adopted = job.phase ~= 'running' and noted(job, 'adopted')
  return adopted and adopted ~= call('HGET', job.key, 'created_at')
end

-- Whether a claim that meets this job in a ready list must leave it to adopt.lua first.
local function must_be_adopted(job)
  return is_unadopted(job)
end

local function count(event, job, amount)
  local counts = counts_of(job)
  counts[event] = (counts[event] or 0) + (amount or 1)
end

local function make_ready(job, at_front, ...)
  move(job, 'ready', 'ready', now_text, ...)
  batch(at_front and 'LPUSH' or 'RPUSH', K.queue .. job.queue, job.id)
  ringing[job.queue] = true
end

local function undefer(job)
  batch('ZREM', K.deferred .. job.queue, job.id)
end

local function search_entry(field, value, id)
  return field .. '\n' .. value .. '\0' .. id
end

local function index(job, field, value)
  if value then batch('ZADD', K.search, '0', search_entry(field, value, job.id)) end
end
