-- Claims jobs for one consumer, from its queues in proportion to their weights.
-- include claims/_acknowledge
-- include limits/_parking
-- include claims/_look_ahead
-- hot: add_claim trim peek read_restrictions claim_jobs

-- Bounds on one call: jobs looked at, and bytes of payload sent back.
local MOST_JOBS, MOST_BYTES = 300, 4 * 1024 * 1024
-- A call that claims this many is draining the queue too fast for looking past a job to be worth its cost.
local FAST_DRAIN = 16

local METADATA = {
  'since', 'failures', 'crashes', 'lapses', 'outages', 'isolate', 'suspects', 'lost_with', 'unknown_since',
  'cursor', 'scheduled_for', 'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'batch', 'stock',
}

local function metadata_of(job)
  local metadata, values = {}, call('HMGET', job.key, unpack(METADATA))
  for i = 1, #values do
    if values[i] then metadata[METADATA[i]] = values[i] end
  end
  return metadata
end

-- Claims go back in one flat list: id, queue, task, lane, payload, notes.
local claimed, size = {}, 0
local function add_claim(job, data, queue, metadata)
  claimed[size + 1], claimed[size + 2], claimed[size + 3], claimed[size + 4] = job.id, queue, job.task, job.lane
  claimed[size + 5], claimed[size + 6] = data, metadata
  size = size + 6
end

local function trim(queue)
  if queue.taken > 0 then call('LTRIM', queue.key, format('%d', queue.taken), '-1') end
  queue.ids, queue.taken = {}, 0
end

-- The next id of the ready list. Each read is longer than the last, since most calls want only a few.
local function peek(queue, most)
  if queue.taken == #queue.ids and not queue.seen_all then
    trim(queue)
    local wanted = math.min(queue.peek, most + 1)
    queue.ids = call('LRANGE', queue.key, '0', format('%d', wanted - 1))
    queue.seen_all, queue.peek = #queue.ids < wanted, queue.peek * 8
  end
  return queue.ids[queue.taken + 1]
end

-- Whether anything is paused, and each queue's concurrency or false. With neither, this takes one command.
local function read_restrictions(queues)
  local keys = {}
  for i = 1, #queues do keys[i] = K.concurrency .. queues[i][1] end
  local found = call('EXISTS', K.paused, unpack(keys))
  local concurrencies = found > 0 and keys[1] and call('MGET', unpack(keys)) or {}
  for i = 1, #concurrencies do
    if concurrencies[i] then found = found - 1 end
  end
  return found > 0, concurrencies
end

-- `room` is what the consumer can take: free `threads`, free places on its event `loop`, and `ahead`
-- microseconds of work beyond those, spent at the prices in `quick`. Of jobs that are not quick it takes
-- only its `share`, and it takes none of the tasks to `avoid`. claims/_look_ahead.lua has the rest.
-- Each queue is {name, turn, weight}. The queue with the lowest turn goes next.
-- Returns each queue's new turn, and why claiming stopped there.
local function claim_jobs(consumer, token, worker, queues, room)
  local jobs_left, bytes_left, quick_thread, share = MOST_JOBS, MOST_BYTES, false, room.share or MOST_JOBS
  local claims_key, run = K.claims .. consumer, ':' .. token
  local any_paused, concurrencies = read_restrictions(queues)
  local queue

  local policies = {}
  local function policy_of(task)
    if not policies[task] then
      local packed = call('HGET', K.policy .. worker, task)
      local policy = packed and unpacked(packed) or {}
      policy.limits = type(policy.limits) == 'table' and policy.limits or {}
      policy.task, policy.paused = task, any_paused and call('HEXISTS', K.paused, 'task:' .. task) == 1
      policy.gated = policy.paused or #policy.limits > 0
      for _, avoided in ipairs(room.avoid or {}) do policy.avoided = policy.avoided or avoided == task end
      policies[task] = policy
    end
    return policies[task]
  end

  -- Returns why the job cannot be taken, or nothing once it has its room.
  local function take_room(policy, metadata)
    local price, on_loop = room.quick[policy.task], policy.loop and not (metadata and metadata.isolate)
    local is_troubled = metadata and (metadata.isolate or metadata.suspects or metadata.lost_with or metadata.failures or metadata.lapses)
    local ahead = not (is_troubled or policy.gated or queue.limited) and price
    if policy.avoided then return 'no capacity' end
    if bytes_left <= 0 then return 'more' end
    if (on_loop and room.loop or room.threads) <= 0 then
      -- Jobs claimed ahead need a thread that will soon be free for them.
      if on_loop or not (ahead and quick_thread and room.prefetch >= ahead) then return 'no capacity' end
      room.prefetch = room.prefetch - ahead
      return
    end
    if not price then
      if share <= 0 then return 'share taken' end
      share = share - 1
    end
    if on_loop then
      room.loop = room.loop - 1
    else
      room.threads, quick_thread = room.threads - 1, quick_thread or ahead
    end
  end

  local function start(job, data, slots)
    local policy = policies[job.task] or policy_of(job.task)
    local metadata = (job.more or policy.max_age) and metadata_of(job) or false
    queue.stopped = take_room(policy, metadata)
    if queue.stopped then return false end
    move(job, 'running', 'started_at', timestamp(), 'worker_name', worker)
    batch('HSET', claims_key, job.id, slots and queue.claim .. slots() or queue.claim)
    batch('ZADD', queue.wip, 'inf', job.id .. run)
    add_claim(job, data, queue.name, metadata)
    bytes_left = bytes_left - (data and #data or 0)
    queue.turn, queue.places = queue.turn + 1 / queue.weight, queue.places - 1
    if queue.places <= 0 then queue.stopped = 'restricted' end
    return true
  end

  local function take_listed(id)
    local job, data = load_to_run(id, queue.name)
    if job and job.phase and (#id > 512 or not string.find(id, '^[%w_-]+$')) then
      call('HDEL', job.key, 'phase') -- Lanework makes no such id, and adoption buries it.
      job.phase = nil
    end
    if job and (job.more or not job.phase) and must_be_imported(job) then
      queue.stopped = 'rq jobs'
    elseif job and job.phase == 'ready' and job.lane and not heads_lane(job) then
      queue.taken = queue.taken + 1 -- The sweep puts it back in its lane.
    elseif job and job.phase == 'ready' and job.status == 'queued' then
      local policy, taken = policies[job.task] or policy_of(job.task), nil
      if job.more and park_for_memory(job, policy, why_no_room(job)) then
        taken = true
      elseif policy.gated then
        taken = take_gated(queue.name, job, data, policy, start)
      else
        taken = start(job, data)
      end
      if taken then queue.taken = queue.taken + 1 end
    else
      -- The id is stale, or an RQ tool has been at the job.
      queue.taken, queue.seen_all = queue.taken + 1, false
      trim(queue)
      job = job and load(id)
      if job and job.phase == 'ready' and job.status ~= 'canceled' then make_ready(job, true) end
      if job then reconcile(job) else tally('dropped\n' .. queue.name .. '\n', 1) end
      flush()
    end
  end

  flush()
  for i, given in ipairs(queues) do
    local name, concurrency = given[1], concurrencies[i] and whole(concurrencies[i]) or 0
    queue = {
      name = name, turn = given[2], weight = given[3], limited = concurrency > 0, serial = concurrency == 1,
      key = K.queue .. name,
      wip = K.wip .. name, claim = token .. '\n' .. name, ids = {}, taken = 0, peek = 4, group = true,
    }
    queue.places = queue.limited and concurrency - call('ZCARD', queue.wip) or MOST_JOBS + 1
    if queue.places <= 0 or any_paused and call('HEXISTS', K.paused, 'queue:' .. name) == 1 then
      queue.stopped = 'restricted'
    end
    queues[i], ringing[name] = queue, false
  end

  while jobs_left > 0 and bytes_left > 0 do
    queue = nil
    for i = 1, #queues do
      if not queues[i].stopped and (not queue or queues[i].turn < queue.turn) then queue = queues[i] end
    end
    if not queue then break end
    -- Parked jobs are older than any in the ready list, so they go first.
    queue.group = queue.group and call('LINDEX', K.open_groups .. queue.name, '0')
    local id = not queue.group and (queue.ids[queue.taken + 1] or peek(queue, jobs_left))
    if not (queue.group or id) then
      queue.stopped = 'empty'
    elseif room.threads <= 0 and room.loop <= 0 and not quick_thread then
      queue.stopped = 'no capacity'
    elseif id then
      take_listed(id)
    else
      take_parked(queue.name, queue.group, policy_of, start)
    end
    if not queue.stopped then jobs_left = jobs_left - 1 end
  end

  local states = {}
  for i, each in ipairs(queues) do
    queue = each
    trim(queue)
    reverse_batch(queue.wip)
    if room.look_past and queue.stopped == 'no capacity' and MOST_JOBS - jobs_left < FAST_DRAIN then
      look_past(queue, room, policy_of, start)
    end
    local stopped = queue.stopped or 'more'
    ringing[queue.name] = ringing[queue.name] or stopped == 'more' or stopped == 'no capacity' or stopped == 'share taken'
    if room.many_queues and stopped == 'empty' and call('SREM', K.active, queue.name) == 1 then
      call('DEL', K.wakeup .. queue.name)
    end
    states[i] = {queue.turn, stopped}
  end
  return states
end
