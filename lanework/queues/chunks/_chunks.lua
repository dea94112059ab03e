-- Starts a chunk. Each job of a chunked task is first parked (limits/_parking.lua), and a chunk is the front of its
-- group, with each job's followers in its lane. A group that has too few waits at the limiter 'chunk:<group>'.
-- The consumer gets one claim, under the first job. Its payload is msgpack of a flat list, with five values for each
-- job: id, lane, payload, since when it has waited, and its failures or, for a job from RQ's client, {failures}.
-- Invariants:
--   A chunk takes one thread, and one slot or start of each limit.
--   The jobs that it has of one lane are that lane's first, in order.
--   A running job of a chunk has the field `chunk`: the number of jobs on the first, and 0 on the others.
-- include claims/_start
-- include history/_kept_results
-- include lanes/_lane_heads

local MOST_CHUNK_BYTES = 4 * 1024 * 1024
-- Each job counts as this much more payload, so that one call starts about a thousand at most.
local BYTES_FOR_A_JOB = 4096
local SHORTEST_GATHERING = 5

local function chunk_limiter(group)
  return 'chunk:' .. group
end

local function load_item(id)
  local key = K.job .. id
  local f = try('HMGET', key, 'phase', 'status', 'origin', 'task', 'lane', 'more', 'data', 'since')
  local job = {
    id = id, key = key, phase = f[1], status = f[2], queue = f[3], task = f[4], lane = f[5] or false,
    has_metadata = f[6], payload = f[7] or '', since = f[8] or false,
  }
  if not job.has_metadata then return job end
  f = call('HMGET', key, 'failures', 'subqueue')
  job.failures, job.subqueue = f[1], f[2] or nil
  if not has_rare_metadata(job) then return job end
  local most, isolate, suspects, lost_with, timeout, expires_at, stock = unpack(call('HMGET', key,
    'chunk_size', 'isolate', 'suspects', 'lost_with', 'run_timeout', 'expires_at', 'stock'))
  job.most, job.is_from_rq = most and uint(most), stock
  job.is_isolated = (isolate or suspects) and true or nil
  local has_own_terms = timeout or stock and stock ~= '{}' or expires_at and uint(expires_at) <= now
  if lost_with or has_own_terms then job.most = 1 end
  return job
end

local function pack_chunk(jobs)
  local values, size = {}, 0
  for i = 1, #jobs do
    local job = jobs[i]
    local failures = job.failures and uint(job.failures) or 0
    values[size + 1], values[size + 2], values[size + 3], values[size + 4] = job.id, job.lane, job.payload, job.since
    values[size + 5], size = job.is_from_rq and {failures} or failures, size + 5
  end
  return cmsgpack.pack(values)
end

local function reread_chunk(id, claim)
  local jobs = {load_item(id)}
  for other in string.gmatch(claim.rest_of_chunk, '[^ ]+') do jobs[#jobs + 1] = load_item(other) end
  return pack_chunk(jobs)
end

local function has_room(chunk)
  return #chunk < chunk.size and chunk.bytes < MOST_CHUNK_BYTES
end

-- Returns false if the job cannot run with those that the chunk has. The first job always can.
local function add_to_chunk(chunk, job, phase)
  local first = chunk[1]
  if first and not (job.phase == phase and job.status == 'deferred' and job.task == first.task
    and job.queue == first.queue and job.subqueue == first.subqueue and job.is_isolated == first.is_isolated
    and #chunk < (job.most or math.huge)) then return false end
  if first and has_rare_metadata(job) and why_no_room(job) then return false end
  chunk[#chunk + 1], chunk.bytes = job, chunk.bytes + #job.payload
  if job.most then chunk.size = math.min(chunk.size, job.most) end
  return true
end

local function add_follower(chunk, lane, id)
  local job = has_room(chunk) and load_item(id)
  return job and job.lane == lane and add_to_chunk(chunk, job, 'lane')
end

local function add_followers(chunk, lane)
  local record = lane_record(lane)
  for id in string.gmatch(record, ' ([^ +]+)') do
    if not add_follower(chunk, lane, id) then return end
  end
  if string.sub(record, -1) ~= '+' or not has_room(chunk) then return end
  local ids = call('LRANGE', K.overflow .. lane, 0, chunk.size - #chunk - 1)
  for i = 1, #ids do
    if not add_follower(chunk, lane, ids[i]) then return end
  end
end

-- Returns the jobs, with how many of them are `parked`, and whether no more could join.
local function gather(group, size)
  local chunk, seen = {size = size, bytes = 0, parked = 0}, {}
  flush()
  for _, id in ipairs(call('LRANGE', K.parked .. group, 0, size - 1)) do
    local job = not seen[id] and has_room(chunk) and load_item(id)
    if not (job and add_to_chunk(chunk, job, 'parked')) then return chunk, true end
    chunk.parked, seen[id] = chunk.parked + 1, true
    if heads_lane(job) then
      chunk.has_lanes = true
      add_followers(chunk, job.lane)
    end
  end
  return chunk, not has_room(chunk)
end

-- For a chunk with room to spare: when to look at its group again, or nothing if it is to start now.
local function gathers_until(queue, chunk, wait)
  local first = chunk[1]
  local waited = (first.most or first.failures) and wait or math.max(now - uint(first.since), 0)
  -- Nothing tells a group of the jobs that join its lanes, so it looks for them, ever less often.
  if waited < wait then
    return now + math.min(wait - waited, chunk.has_lanes and waited / 4 + 4 * SHORTEST_GATHERING or math.huge)
  end
  local next_id = call('LINDEX', ready_list(queue.name, queue.subqueue), queue.subqueue == PLAIN and queue.taken or 0)
  local f = next_id and try('HMGET', K.job .. next_id, 'phase', 'task')
  if f and f[1] == 'ready' and f[2] == first.task then return now + SHORTEST_GATHERING end
end

local function start_others(request, queue, chunk)
  local first = chunk[1]
  local claim, started_at = queue.claim, timestamp()
  claim = {key = claim.key, wip = claim.wip, run = claim.run, text = claim.text .. '\n+' .. first.id}
  for i = 2, #chunk do
    local job = chunk[i]
    undefer(job)
    move(job, 'running', 'started_at', started_at, 'worker_name', request.worker, 'chunk', '0')
    record_claim(claim, job.id)
    if queue.has_concurrency then buffer('SADD', K.in_chunks .. queue.name, job.id) end
  end
  set_metadata(first, 'chunk', format('%d', #chunk))
  request.claimed[request.claimed_size - 1] = metadata_of(first)
  request.capacity.bytes = request.capacity.bytes - #chunk * BYTES_FOR_A_JOB
end

-- Returns how many jobs of the group have started. If none has, it returns when to try again, or else sets
-- `queue.stopped`.
local function start_chunk(request, queue, group, policy, tenant)
  local capacity, size, wait = request.capacity, unpack(policy.chunk)
  if policy.avoided or capacity.threads <= 0 and not (policy.loop and capacity.loop > 0) then
    queue.stopped = 'no capacity'
    return 0
  end
  local chunk, is_full = gather(group, size)
  local again_at = not is_full and gathers_until(queue, chunk, wait)
  if again_at then return 0, again_at end

  local others = {}
  for i = 2, #chunk do others[i - 1] = chunk[i].id end
  others = '\n*' .. table.concat(others, ' ')
  if not start_job(request, queue, chunk[1], pack_chunk(chunk), policy, tenant, others) then return 0 end
  start_others(request, queue, chunk)
  call('ZREM', K.due, '@' .. chunk_limiter(group))
  count('chunks', chunk[1])
  return chunk.parked
end
