-- Chooses the queue from which a consumer takes its next job, until it can take no more.
-- claims/_ready_list.lua or turns/_in_turn.lua then finds that queue's next job, and claims/_start.lua starts it.
-- Invariants:
--   The queue with the lowest turn goes next. A claim adds 1 / weight to its turn, so queues share by weight.
--   A queue that is paused, or at its concurrency, gives no job.
--   If a queue is left with a job that another consumer could take, it gets a wake-up.
-- include turns/_in_turn
-- include claims/_look_past
-- hot: read_restrictions open_queue close_queue claim_jobs

-- Bounds on one call: jobs looked at (MOST_CLAIMS in claims/values.py), and bytes of payload sent back.
local MOST_JOBS, MOST_BYTES = 300, 4 * 1024 * 1024
-- A call that claims this many is draining the queue too fast for looking past a job to be worth its cost.
local FAST_DRAIN = 16

-- Whether anything is paused, and each queue's concurrency or false. With neither, this takes one command.
local function read_restrictions(turns)
  local keys = {}
  for i = 1, #turns do keys[i] = K.concurrency .. turns[i][1] end
  local found = call('EXISTS', K.paused, unpack(keys))
  local concurrencies = found > 0 and keys[1] and call('MGET', unpack(keys)) or {}
  for i = 1, #concurrencies do
    if concurrencies[i] then found = found - 1 end
  end
  return found > 0, concurrencies
end

-- What this call knows of a queue. `stopped` becomes a StopReason of claims/values.py.
local function open_queue(request, concurrency, name, turn, weight)
  local permits_from = request.capacity.permits_from
  local needs_permits = permits_from and concurrency > 0
  if needs_permits then concurrency = 0 end
  local queue = {
    name = name, turn = turn, weight = weight, key = K.queue .. name, stopped = false, claim = false,
    has_concurrency = concurrency > 0, is_serial = concurrency == 1,
    may_start = concurrency > 0 and concurrency - count_runs(name),
    is_in_turn = call('EXISTS', K.open_groups .. name, K.turns .. name) > 0, subqueue = PLAIN,
    page = {}, taken = 0, page_size = 4, is_last_page = false,
  }
  if permits_from then queue.permits_from, queue.needs_permits = permits_from, needs_permits end
  local is_paused = request.any_paused and call('HEXISTS', K.paused, 'queue:' .. name) == 1
  if is_paused or queue.has_concurrency and queue.may_start <= 0 then queue.stopped = 'restricted' end
  to_wake[name], has_news[name] = false, nil
  return queue
end

-- Returns the queue's new turn, and why claiming stopped there.
local function close_queue(request, queue, may_look_past)
  trim_taken(queue)
  if queue.turns then close_turns(queue) end
  if queue.claim then reverse_buffer(queue.claim.wip) end
  if may_look_past and queue.stopped == 'no capacity' then look_past(request, queue) end
  local stopped = queue.stopped or 'more'
  if stopped == 'empty' and has_news[queue.name] then stopped = 'more' end
  if stopped == 'more' or stopped == 'no capacity' or stopped == 'share taken' then to_wake[queue.name] = true end
  if request.capacity.many_queues and stopped == 'empty' and call('SREM', K.active, queue.name) == 1 then
    call('DEL', K.wakeup .. queue.name)
  end
  return {queue.turn, stopped}
end

-- `turns` has {name, turn, weight} for each queue. Returns {new turn, why claiming stopped} for each.
local function claim_jobs(request, turns)
  local capacity, queues, jobs_left = request.capacity, {}, MOST_JOBS
  local any_paused, concurrencies = read_restrictions(turns)
  request.any_paused, capacity.bytes = any_paused, MOST_BYTES
  flush()
  for i = 1, #turns do
    queues[i] = open_queue(request, concurrencies[i] and uint(concurrencies[i]) or 0, unpack(turns[i]))
  end

  while jobs_left > 0 and capacity.bytes > 0 do
    local queue
    for i = 1, #queues do
      if not queues[i].stopped and (not queue or queues[i].turn < queue.turn) then queue = queues[i] end
    end
    if not queue then break end
    if queue.is_in_turn or has_news[queue.name] then
      take_in_turn(request, queue, jobs_left)
      resume_reopened(queues)
    elseif not take_from_list(request, queue, jobs_left) then
      queue.stopped = 'empty'
    end
    if not queue.stopped then jobs_left = jobs_left - 1 end
  end

  local states, may_look_past = {}, capacity.look_past and MOST_JOBS - jobs_left < FAST_DRAIN
  for i = 1, #queues do states[i] = close_queue(request, queues[i], may_look_past) end
  return states
end
