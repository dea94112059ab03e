-- Reads one job's hash, and moves the job from phase to phase. A loaded job is a table with its id, key, phase,
-- status, queue, task, lane and sub-queue, and with `has_metadata` if it may have any.
-- Invariants:
--   `phase` says where a job is. `status` is written with it, but RQ's tools can overwrite that.
--   A job with metadata has the field `more` in its hash, from which `has_metadata` is read. It is COMMON only
--   while the job has no metadata but the options that its producer gave, its steps and the record of its runs
--   and of what operators did.
--   A job that becomes ready is pushed to the ready list of its sub-queue, and the queue gets a wake-up.
-- include turns/_subqueues
-- include jobs/_rq_views
-- include shards/messages/_send
-- hot: is_job_id has_rare_metadata load load_to_run
-- hot: move get_metadata count peek_end make_ready undefer search_entry index

local STATUS = {
  ready = 'queued', running = 'started',
  lane = 'deferred', parked = 'deferred', after = 'deferred',
  delayed = 'scheduled', backoff = 'scheduled', waiting = 'scheduled',
  finished = 'finished', dead = 'failed', canceled = 'canceled',
}

local COMMON = 'c'

-- A job that has none needs far fewer reads when it is claimed and when it finishes.
local function has_rare_metadata(job)
  return job.has_metadata and job.has_metadata ~= COMMON
end

-- Python applies the same rule, with `is_job_id` in values/names.py.
local function is_job_id(id) return #id <= 512 and string.find(id, '^[%w_-]+$') ~= nil end

-- Returns nil where there is no job. A job that RQ's client wrote has no phase until a worker imports it.
local function load(id)
  local key = K.job .. id
  local f = try('HMGET', key, 'phase', 'status', 'origin', 'task', 'lane', 'more', 'subqueue')
  if not (f[1] or f[2]) and (f.err or call('EXISTS', key) == 0) then return nil end
  return {
    id = id, key = key, phase = STATUS[f[1]] and f[1], status = f[2], queue = f[3] or 'default',
    task = f[4] or '', lane = f[5], has_metadata = f[6], subqueue = f[7],
  }
end

-- Returns a job that was found in a list of this queue, and its payload. It reads no field that it can do without.
-- The job's table is good until the next call of this, since making one takes as long as a command.
local job_to_run
local function load_to_run(id, queue)
  local key = K.job .. id
  local f = try('HMGET', key, 'phase', 'status', 'task', 'lane', 'more', 'data', 'since')
  if not STATUS[f[1]] then return load(id), false end
  local job = job_to_run
    or {id = 0, key = 0, phase = 0, status = 0, queue = 0, task = 0, lane = 0, has_metadata = 0, since = 0}
  job.id, job.key, job.queue, job.phase, job.status, job.task, job.lane = id, key, queue, f[1], f[2], f[3] or '', f[4]
  -- RQ's client adds fields to a job that it enqueues again.
  job.has_metadata, job.since, job_to_run = f[5] or f[1] ~= 'ready' and f[2] == 'queued', f[7], job
  return job, f[6]
end

-- The key is known to be a hash or to be free, so this does without the cost of `call`.
local function move(job, phase, ...)
  local status = STATUS[phase]
  job.phase, job.status = phase, status
  redis.call('HSET', job.key, 'phase', phase, 'status', status, ...)
end

-- A dead letter does not count, since it may be retried.
local function has_ended(job)
  return job.phase == 'finished' or job.phase == 'canceled'
end

-- Most jobs have no metadata, and this then takes no command.
local function get_metadata(job, field)
  return job.has_metadata and call('HGET', job.key, field)
end

-- RQ lets a producer use an id again, or enqueue a job that has ended. So the import stores the `created_at` and
-- `enqueued_at` that it saw, as `adopted` and `imported_enqueue`, and a change in either means a new job.
-- A status alone proves nothing, as RQ's `job.save()` writes back an old one.
local function awaits_import(job, or_unjoined)
  local phase, status = job.phase, job.status
  if not phase or phase == 'running' then return not phase end
  local has_changed = (phase == 'finished' or phase == 'canceled') and status ~= phase
  if not (has_changed or has_rare_metadata(job)) then return false end
  local f = call('HMGET', job.key, 'adopted', 'unjoined')
  if f[1] and f[1] ~= call('HGET', job.key, 'created_at') then return true end
  if or_unjoined and phase == 'ready' and f[2] then return true end
  if not has_changed then return false end
  if status == 'queued' then
    f = call('HMGET', job.key, 'enqueued_at', 'imported_enqueue')
    return f[1] and f[1] ~= '' and f[1] ~= f[2]
  end
  local listed_in = status == 'scheduled' and K.scheduled or status == 'deferred' and K.deferred
  return listed_in and call('ZSCORE', listed_in .. job.queue, job.id) and true
end

-- Whether a claim that meets this job in a ready list must leave it to imports/import_jobs.lua first.
local function must_be_imported(job)
  return awaits_import(job, true)
end

local function count(event, job)
  local counts = counts_of(job)
  counts[event] = (counts[event] or 0) + 1
end

-- What this call knows of each ready list. '0' and '-1' are the ids that it found at the ends.
local list_ends = {}

-- RQ's clients push to a ready list directly, so a call looks at an end of the list before it pushes there.
-- If it finds an RQ job, 'last_rq_job:<queue>' in K.settings names it. Jobs that come to the queue later
-- stay out of their lanes until the import has reached it.
local function peek_end(queue, position)
  local list = list_ends[queue] or {}
  if list[position] ~= nil then return list[position] end
  local id = call('LINDEX', K.queue .. queue, position)
  list_ends[queue], list[position] = list, id
  if not id then return false end
  local f = try('HMGET', K.job .. id, 'phase', 'status', 'adopted')
  -- An id whose status an RQ tool has changed may have further RQ jobs in front of it.
  if STATUS[f[1]] ~= (f[2] or '')
    or f[3] and (f[1] == 'canceled' or f[3] ~= call('HGET', K.job .. id, 'created_at')) then
    call(position == '0' and 'HSETNX' or 'HSET', K.settings, 'last_rq_job:' .. queue, id)
  end
  return id
end

local function make_ready(job, at_front, ...)
  if not job.subqueue then peek_end(job.queue, at_front and '0' or '-1') end
  move(job, 'ready', 'ready', now_text, ...)
  if job.subqueue then return push_to_subqueue(job, at_front) end
  buffer(at_front and 'LPUSH' or 'RPUSH', K.queue .. job.queue, job.id)
  to_wake[job.queue] = true
end

local function undefer(job)
  buffer('ZREM', K.deferred .. job.queue, job.id)
end

local function search_entry(field, value, id)
  return field .. '\n' .. value .. '\0' .. id
end

-- Lets a search find the job by this value.
local function index(job, field, value)
  if value then buffer('ZADD', K.search, '0', search_entry(field, value, job.id)) end
end
-- new frame
