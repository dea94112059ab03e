-- Whether a queue takes a new job.
-- include lanes/_lanes
-- include registry/_workers
-- include history/_memory
-- hot: admission_of check_admission store_due

local function waiting_in(queue)
  flush()
  return call('LLEN', K.queue .. queue) + call('ZCARD', K.deferred .. queue)
    - call('ZCOUNT', K.deferred .. queue, 'inf', 'inf') - whole(call('HGET', K.blocked, queue))
end

local doors = {}
local function admission_of(queue)
  if not doors[queue] then
    local f = call('HMGET', K.settings, 'closed:' .. queue, 'max_waiting:' .. queue, 'roomy_until')
    doors[queue] = {
      closed = f[1], max_waiting = tonumber(f[2]), roomy_until = f[3], stock_worker = stock_worker(queue), used = false,
    }
  end
  return doors[queue]
end

-- Jobs behind a dead letter use up room for their own lane only.
local function is_full(admission, job, max_waiting)
  admission.waiting = admission.waiting or waiting_in(job.queue)
  local blocked = job.lane and blocked_in(job.lane)
  if admission.waiting + (blocked and blocked[job.queue] or 0) >= max_waiting then return true end
  if not blocked then admission.waiting = admission.waiting + 1 end
end

local has_memory = false

-- Returns a refusal and its detail, or nothing if the job may be stored. For want of memory it fails the
-- script, but only at a call's first job, so that none has been stored.
local function check_admission(job, max_waiting, takes_room)
  local admission = admission_of(job.queue)
  max_waiting = max_waiting or admission.max_waiting
  if admission.closed then return 'closed', '' end
  if admission.stock_worker then return 'stock worker', admission.stock_worker end
  if max_waiting and takes_room and is_full(admission, job, max_waiting) then return 'full', max_waiting end
  if not admission.used then
    if not has_memory then require_memory(admission.roomy_until) end
    admission.used, has_memory = true, true
    stamp_format()
    call('SADD', K.queues, K.queue .. job.queue)
  end
end

local function store_due(job, data)
  if job.lane then
    enter_queue(job, 'origin', job.queue, 'task', job.task, 'data', data, 'created_at', timestamp(), 'since', now_text,
      'lane', job.lane)
  else
    enter_queue(job, 'origin', job.queue, 'task', job.task, 'data', data, 'created_at', timestamp(), 'since', now_text)
  end
end
