-- Starts one job for a consumer, and adds it to the reply.
-- `request` is one call: {consumer, worker, token, capacity, policies, any_paused, claimed, claimed_size}.
-- `request.claimed` is a flat list with seven values for each job: id, queue, task, lane, payload, metadata, and
-- since when it has waited if no run of it has been recorded.
-- Invariant: a job becomes 'running', passes its limiters and gets its claim together, or none of these happens.
-- include claims/_claims
-- include claims/_capacity
-- include limits/_limits
-- hot: policy_of add_to_reply start_job

-- In the order of Metadata in claims/values.py. A job with only common metadata has none after the first ten.
local METADATA = {
  'since', 'scheduled_for', 'idempotency_key', 'subject', 'correlation_id', 'tenant', 'trace', 'failures', 'headers',
  'subqueue', 'isolate', 'suspects', 'lost_with', 'lapses', 'crashes', 'outages', 'unknown_since',
  'batch', 'cursor', 'stock', 'run_timeout', 'expires_at', 'begun', 'chunk',
}

local function metadata_of(job)
  local COMMON_FIELDS = 10
  return call('HMGET', job.key, unpack(METADATA, 1, job.has_metadata == COMMON and COMMON_FIELDS or #METADATA))
end

-- What a claim must know of a task. The worker published `loop`, `max_age` and `chunk`, and
-- limits/_settings.lua wrote `limits` and `per_tenant`.
local function policy_of(request, task)
  local policy = request.policies[task]
  if policy then return policy end
  local packed = call('HGET', K.policy .. request.worker, task)
  local published = packed and unpacked(packed) or {}
  local limits = type(published.limits) == 'table' and published.limits or {}
  local paused = request.any_paused and call('HEXISTS', K.paused, 'task:' .. task) == 1
  policy = {
    task = task, loop = published.loop, max_age = published.max_age, per_tenant = published.per_tenant,
    limits = limits, paused = paused, chunk = published.chunk,
    has_limiters = paused or published.chunk or #limits > 0,
  }
  for i = 1, #limits do policy.has_breaker = policy.has_breaker or limits[i][6] end
  local avoid = request.capacity.avoid
  for i = 1, avoid and #avoid or 0 do policy.avoided = policy.avoided or avoid[i] == task end
  request.policies[task] = policy
  return policy
end

local function add_to_reply(request, job, queue_name, payload, metadata, since)
  local claimed, size = request.claimed, request.claimed_size
  claimed[size + 1], claimed[size + 2], claimed[size + 3] = job.id, queue_name, job.task
  claimed[size + 4], claimed[size + 5], claimed[size + 6] = job.lane, payload, metadata
  claimed[size + 7], request.claimed_size = since or false, size + 7
end

-- Returns false, with the reason in `queue.stopped`, if the consumer cannot take the job.
-- For a task with limiters, the caller has found them all open, and gives the digest of the job's `tenant` or ''.
-- `others` is what the claim of a chunk's first job says of the rest. `metadata` is given if it has been read.
local function start_job(request, queue, job, payload, policy, tenant, others, metadata)
  local ISOLATE, SUSPECTS, LOST_WITH, LAPSES, capacity = 11, 12, 13, 14, request.capacity
  metadata = metadata or (job.has_metadata or policy.max_age or false) and metadata_of(job)
  local is_isolated = metadata and metadata[ISOLATE]
  local has_had_trouble = metadata and (is_isolated or metadata[SUSPECTS] or metadata[LOST_WITH] or metadata[LAPSES])
  queue.stopped = take_capacity(capacity, queue, policy, is_isolated, has_had_trouble)
  if queue.stopped then return false end

  if queue.subqueue ~= PLAIN or job.phase ~= 'ready' then undefer(job) end
  local is_first_run = not job.has_metadata or call('EXISTS', K.attempts .. job.id) == 0
  move(job, 'running', 'started_at', timestamp(), 'worker_name', request.worker)
  if not queue.claim then queue.claim = parse_claim(request.consumer, request.token .. '\n' .. queue.name) end
  record_claim(queue.claim, job.id, tenant and (queue.permit or pass_limiters(policy, tenant)) .. (others or ''))
  add_to_reply(request, job, queue.name, payload, metadata, is_first_run and job.since)
  if payload then capacity.bytes = capacity.bytes - #payload end
  queue.turn = queue.turn + 1 / queue.weight
  if queue.has_concurrency then
    queue.may_start = queue.may_start - 1
    if queue.may_start <= 0 then queue.stopped = 'restricted' end
  end
  return true
end
