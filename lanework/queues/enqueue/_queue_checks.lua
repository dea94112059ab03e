-- Whether a queue takes a new job. It must be open, have no RQ worker and have room, and Redis must have room too.
-- Invariant: a refusal writes nothing. Each queue is read once in a call, and the jobs that pass are counted here.
-- include lanes/_held_lanes
-- include registry/_workers
-- include history/_memory
-- hot: check_queue

-- The jobs that count towards max_waiting. Those that wait for a parent, scored inf, or behind a dead letter do not.
local function count_waiting(queue)
  flush()
  return call('LLEN', K.queue .. queue) + call('ZCARD', K.deferred .. queue)
    - call('ZCOUNT', K.deferred .. queue, 'inf', 'inf') - uint(call('HGET', K.blocked, queue))
end

-- Counts the job in, unless the queue is full. Jobs behind a dead letter use up room for their own lane only.
local function take_room(state, job, max_waiting)
  state.waiting = state.waiting or count_waiting(job.queue)
  local blocked = job.lane and blocked_in(job.lane)
  if state.waiting + (blocked and blocked[job.queue] or 0) >= max_waiting then return false end
  if not blocked then state.waiting = state.waiting + 1 end
  return true
end

local queue_states, has_memory = {}, false

-- Returns a refusal and its detail, or nothing if the job may be stored. Only a job that `is_due` needs room.
-- `max_waiting` overrides the queue's stored one. If Redis is full, this fails the script. It does so only at a
-- call's first job, so that none has been stored.
local function check_queue(job, is_due, max_waiting)
  local queue = job.queue
  local state = queue_states[queue]
  if not state then
    local f = call('HMGET', K.settings, 'closed:' .. queue, 'max_waiting:' .. queue, 'roomy_until')
    state = {
      closed = f[1], rq_worker = rq_worker_of(queue), max_waiting = tonumber(f[2]), roomy_until = f[3],
      is_registered = false,
    }
    queue_states[queue] = state
  end
  if producer_kind ~= 'promised' then
    if state.closed then return 'closed', '' end
    if state.rq_worker then return 'rq worker', state.rq_worker end
    max_waiting = max_waiting or state.max_waiting
    if max_waiting and is_due and not take_room(state, job, max_waiting) then return 'full', max_waiting end
  end
  if not state.is_registered then
    if not has_memory then require_memory(state.roomy_until) end
    state.is_registered, has_memory = true, true
    stamp_format()
    call('SADD', K.queues, K.queue .. queue)
  end
end
