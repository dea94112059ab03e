-- Claims jobs for one holder, from its queues in proportion to their weights.
-- include endings

-- Bounds on one call: jobs looked at, and bytes of payload sent back.
local MOST_JOBS, MOST_BYTES = 300, 4 * 1024 * 1024
local NOTES = {
  'failures', 'crashes', 'lapses', 'isolate', 'unknown_since', 'cursor', 'scheduled_for',
  'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'batch', 'stock',
}

local function notes_of(job)
  if not job.more then return false end
  local notes = {}
  for i, value in ipairs(call('HMGET', job.key, unpack(NOTES))) do notes[NOTES[i]] = value or nil end
  return notes
end

local function describe(job, queue, notes)
  return {job.id, queue, job.task, job.lane or false, tonumber(job.since) and whole(job.since) or now, job.data or false, notes}
end

-- `room` is what the holder can take: free `threads`, free places on its event `loop`, and `ahead`
-- microseconds of work beyond those, spent at the prices in `quick`.
-- Each queue is {name, turn, weight, concurrency}. The queue with the lowest turn goes next.
-- Returns the claims and, for each queue, its new turn and why claiming stopped there.
local function claim_jobs(holder, token, worker, queues, room)
  local claimed = {}
  local jobs_left, bytes_left, quick_thread = MOST_JOBS, MOST_BYTES, false
  local claims_key = K.claims .. holder

  local policies = {}
  local function policy_of(task)
    if not policies[task] then
      local packed = call('HGET', K.policy .. worker, task)
      local policy = packed and cmsgpack.unpack(packed) or {limits = {}}
      policy.task, policy.paused = task, call('HEXISTS', K.paused, 'task:' .. task) == 1
      policy.gated = policy.paused or #policy.limits > 0
      policies[task] = policy
    end
    return policies[task]
  end

  local function take_room(queue, policy, notes)
    local troubled = notes and (notes.isolate or notes.failures or notes.crashes or notes.lapses)
    if policy.loop and not (notes and notes.isolate) then
      room.loop = room.loop - 1
      return room.loop >= 0
    end
    local price = not (troubled or policy.gated or queue.limited) and room.quick[policy.task]
    if room.threads > 0 then
      room.threads, quick_thread = room.threads - 1, quick_thread or price
      return true
    end
    -- Jobs claimed ahead need a thread that will soon be free for them.
    if not (price and quick_thread and room.ahead >= price) then return false end
    room.ahead = room.ahead - price
    return true
  end

  local function start(queue, job, policy, tenant)
    local notes = notes_of(job)
    if not take_room(queue, policy, notes) then
      queue.stopped = 'no room'
      return false
    end
    move(job, 'running', 'started_at', timestamp(), 'worker_name', worker)
    batch('HSET', claims_key, job.id, policy.gated and queue.claim .. pass_gates(policy, tenant) or queue.claim)
    batch('ZADD', queue.wip, 'inf', job.id .. ':' .. token)
    claimed[#claimed + 1] = describe(job, queue.name, notes)
    bytes_left = bytes_left - #(job.data or '')
    queue.turn, queue.places = queue.turn + 1 / queue.weight, queue.places - 1
    if queue.places <= 0 then queue.stopped = 'shut' end
    return true
  end

  -- Parked jobs are older than any in the ready list, so they go first.
  local function take_parked(queue, group)
    local _, task, tenant = unpack(split(group))
    local policy, open = policy_of(task), K.open_groups .. queue.name
    local gate, opens = shut_gate(policy, tenant)
    local id = not gate and call('LINDEX', K.parked .. group, 0)
    if id then
      local job = load(id, true)
      if job and job.phase == 'parked' and job.status == 'canceled' then return reconcile(job) end
      if job and job.phase == 'parked' then
        if not start(queue, job, policy, tenant) then return end
        undefer(job)
      end
      call('LPOP', K.parked .. group)
    end
    call('LPOP', open)
    if drop_group_if_empty(group, queue.name) then return end
    if gate then wait_at(gate, opens, group) else call('RPUSH', open, group) end
  end

  -- Returns true if the job has left the ready list.
  local function take_ready(queue, job)
    local policy = policy_of(job.task)
    if not policy.gated then return start(queue, job, policy) end
    local tenant = policy.per_tenant and string.sub(redis.sha1hex(noted(job, 'tenant') or ''), 1, 20) or ''
    local group = queue.name .. '\n' .. job.task .. '\n' .. tenant
    if call('EXISTS', K.parked .. group) == 0 then
      local gate, opens = shut_gate(policy, tenant)
      if not gate then return start(queue, job, policy, tenant) end
      wait_at(gate, opens, group)
    end
    park(job, group)
    return true
  end

  local function trim(queue)
    if queue.taken > 0 then call('LTRIM', queue.key, queue.taken, -1) end
    queue.ids, queue.taken = {}, 0
  end

  local function peek(queue)
    if queue.taken == #queue.ids and not queue.seen_all then
      trim(queue)
      local wanted = math.min(queue.peek, jobs_left + 1)
      queue.ids = call('LRANGE', queue.key, '0', wanted - 1)
      queue.seen_all, queue.peek = #queue.ids < wanted, queue.peek * 8
    end
    return queue.ids[queue.taken + 1]
  end

  -- Stock RQ lets a producer use an id again. Adoption noted the time of the job that had it before.
  local function is_stranger(job)
    if not job.phase then return true end
    local adopted = job.phase ~= 'running' and noted(job, 'adopted')
    return adopted and adopted ~= call('HGET', job.key, 'created_at')
  end

  local function take_next(queue)
    local group = queue.has_groups and call('LINDEX', K.open_groups .. queue.name, 0)
    queue.has_groups = group
    local id = not group and peek(queue)
    if not (group or id) then
      queue.stopped = 'empty'
    elseif room.threads <= 0 and room.loop <= 0 and not quick_thread then
      queue.stopped = 'no room'
    elseif group then
      take_parked(queue, group)
    else
      local job = load(id, true)
      if job and job.phase == 'ready' and job.status == 'queued' and not (job.more and is_stranger(job)) then
        if take_ready(queue, job) then queue.taken = queue.taken + 1 end
      elseif job and is_stranger(job) then
        queue.stopped = 'strangers'
      else
        -- The id is stale, or an RQ tool has been at the job.
        queue.taken, queue.seen_all = queue.taken + 1, false
        trim(queue)
        if job and job.phase == 'ready' and job.status ~= 'canceled' then make_ready(job, true) end
        if job then reconcile(job) else tally('dropped\n' .. queue.name .. '\n', 1) end
        flush()
      end
    end
  end

  flush()
  for i, given in ipairs(queues) do
    local name, concurrency = given[1], given[4]
    local queue = {
      name = name, turn = given[2], weight = given[3], limited = concurrency > 0, key = K.queue .. name,
      wip = K.wip .. name, claim = token .. '\n' .. name, ids = {}, taken = 0, peek = 4, has_groups = true,
    }
    queue.places = queue.limited and concurrency - call('ZCARD', queue.wip) or MOST_JOBS + 1
    if queue.places <= 0 or call('HEXISTS', K.paused, 'queue:' .. name) == 1 then queue.stopped = 'shut' end
    queues[i], ringing[name] = queue, false
  end

  while jobs_left > 0 and bytes_left > 0 do
    local chosen
    for i = 1, #queues do
      local queue = queues[i]
      if not queue.stopped and (not chosen or queue.turn < chosen.turn) then chosen = queue end
    end
    if not chosen then break end
    take_next(chosen)
    if not chosen.stopped then jobs_left = jobs_left - 1 end
  end

  local states = {}
  for i, queue in ipairs(queues) do
    trim(queue)
    ringing[queue.name] = ringing[queue.name] or not queue.stopped or queue.stopped == 'no room'
    states[i] = {queue.turn, queue.stopped or 'more'}
  end
  return claimed, states
end
