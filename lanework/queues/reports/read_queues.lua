#!lua flags=no-writes
-- Counts the jobs and workers of each queue, all at one moment. An empty queue costs about one command.
-- Input: ARGV = the queues, or nothing for all.
-- Output: msgpack of a list of maps, with the fields of `QueueState`. A field that has its default may be left out.
-- Errors: none.
-- include registry/_workers
-- include scripting/_many_queues
-- include scripting/_timestamps
-- include lanes/_follower_ages

local names = ARGV
if #names == 0 then
  names = known_queues()
  table.sort(names)
end

local function oldest_wait(state, queue)
  local since = now
  local head = call('LINDEX', K.queue .. queue, 0)
  local f = head and redis.pcall('HMGET', K.job .. head, 'phase', 'ready', 'enqueued_at') or {}
  -- A job from RQ's client or the direct call has no phase until a worker has imported it.
  local ready = f[1] and uint(f[2]) or floor((stamp_to_microseconds(f[3]) or 0) / 1000)
  if ready > 0 then since = ready end
  local deferred = earliest_deferred(queue, 50, function() state.has_stale_ages = true end)
  local key = K.deferred .. queue
  local in_subqueue = call('ZRANGE', key, format('%d', IN_SUBQUEUE), '(inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  if in_subqueue then since = math.min(since, in_subqueue - IN_SUBQUEUE) end
  return now - math.min(since, deferred)
end

-- Where there are over 1,000 groups, these are estimates from that many.
local function count_parked(state, queue)
  local groups, sizes = call('SRANDMEMBER', K.groups .. queue, 1000), {}
  for _, group in ipairs(groups) do
    local reason = call('HEXISTS', K.paused, 'task:' .. (split(group)[2] or '')) == 1 and 'of_paused_tasks'
      or call('EXISTS', K.waiters .. 'chunk:' .. group) == 1 and 'gathering' or 'limited'
    sizes[reason] = (sizes[reason] or 0) + call('LLEN', K.parked .. group)
  end
  for reason, size in pairs(sizes) do
    state[reason] = math.min(floor(size * call('SCARD', K.groups .. queue) / #groups), state.deferred)
  end
end

local function count_subqueues(state, queue)
  local key = K.turns .. queue
  local has_plain = call('EXISTS', K.queue .. queue) == 1 and not call('ZSCORE', key, PLAIN)
  local first = tonumber(string.match(call('ZRANGE', key, 0, 0)[1] or '', '^-?%d+') or 0)
  state.subqueues = call('ZCARD', key) + (has_plain and 1 or 0)
  state.highest_priority = has_plain and math.max(first, 0) or first
end

-- Each queue's live workers, counted by kind. Most workers have the same list, which is then split only once.
local function count_workers()
  local by_list, by_queue = {}, {}
  for _, name in ipairs(call('ZRANGE', K.heartbeats, '(' .. now_text, '+inf', 'BYSCORE')) do
    local f = call('HMGET', K.worker .. name, 'queues', 'health', 'rescue')
    local kind = is_serving(f[2]) and (f[3] and 'rescue_workers' or 'workers') or not f[3] and f[2] .. '_workers'
    if f[1] and kind then
      by_list[f[1]] = by_list[f[1]] or {}
      by_list[f[1]][kind] = (by_list[f[1]][kind] or 0) + 1
    end
  end
  for list, counts in pairs(by_list) do
    for _, queue in ipairs(comma_list(list)) do
      local state = by_queue[queue] or {}
      for kind, number in pairs(counts) do state[kind] = (state[kind] or 0) + number end
      by_queue[queue] = state
    end
  end
  return by_queue
end

local function has_rq_workers()
  for _, key in ipairs(call('SMEMBERS', K.workers)) do
    if not call('ZSCORE', K.heartbeats, string.sub(key, #(K.worker) + 1)) then return true end
  end
end

local function count_jobs(state, queue)
  local next_due = call('ZRANGE', K.scheduled .. queue, 0, 0, 'WITHSCORES')[2]
  local in_subqueues = call('ZCOUNT', K.deferred .. queue, format('%d', IN_SUBQUEUE), '(inf')
  state.ready = call('LLEN', K.queue .. queue) + in_subqueues
  state.deferred = call('ZCARD', K.deferred .. queue) - in_subqueues
  if in_subqueues > 0 then count_subqueues(state, queue) end
  state.blocked = math.min(uint(call('HGET', K.blocked, queue)), state.deferred)
  state.scheduled, state.running = call('ZCARD', K.scheduled .. queue), call('ZCARD', K.wip .. queue)
  state.dead = call('ZCARD', K.failed .. queue)
  state.oldest_age, state.next_due = oldest_wait(state, queue) / 1000, next_due and next_due - now / 1000
  state.after = call('ZCOUNT', K.deferred .. queue, 'inf', 'inf')
  state.releasing = state.after > 0 and call('EXISTS', K.releasing) == 1
    or KEYS[2] ~= nil and call('EXISTS', K.addressees) == 1
  count_parked(state, queue)
end

local workers, states = count_workers(), {}
local any_rq_worker = has_rq_workers()
for _, slice in ipairs(slices(names, 32)) do
  local any_jobs = has_unended_jobs(unpack(slice))
  local paused, closed = fields_of(K.paused, 'queue:', slice), fields_of(K.settings, 'closed:', slice)
  local served, rescues = fields_of(K.served, '', slice), fields_of(K.rescues, '', slice)
  for i, queue in ipairs(slice) do
    local state = workers[queue] or {}
    state.name, state.finished = queue, call('ZCARD', K.finished .. queue)
    state.paused, state.closed = paused[i] and true or nil, closed[i] and true or nil
    state.last_worker, state.rescue_deaths = served[i] or nil, rescues[i] and uint(split(rescues[i])[3]) or nil
    if any_jobs and (#slice == 1 or has_unended_jobs(queue)) then count_jobs(state, queue) end
    if any_rq_worker then state.stock_worker = rq_worker_of(queue) end
    states[#states + 1] = state
  end
end
return cmsgpack.pack(states)
