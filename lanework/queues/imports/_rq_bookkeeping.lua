-- The keys in which RQ's client notes a job's parents and its rate limit.
-- Invariant: an imported job is in none of them, so that RQ never acts on it and nothing in RQ waits for it.
-- include imports/_rq_ready
-- include batches/_dependents

local function rq_parents_key(id) return K.job .. ':' .. id .. ':dependencies' end
local function rq_dependents_key(id) return K.job .. id .. ':dependents' end

-- As in RQ, a parent that is gone counts as finished, so this leaves it out. But it keeps one that was deleted while
-- the job waited. The two differ in that deleting a job also deletes RQ's set of its dependents.
local function parents_to_wait_for(job, ids)
  local parents = {}
  for _, id in ipairs(ids) do
    local was_awaited = redis.pcall('SISMEMBER', rq_parents_key(job.id), id) == 1
    local was_deleted = was_awaited and redis.pcall('SISMEMBER', rq_dependents_key(id), job.id) == 0
    if was_deleted or select(2, parent_state(id)) ~= 'unknown' then parents[#parents + 1] = id end
  end
  return parents
end

-- Otherwise an RQ worker that ran a parent would enqueue the job a second time.
local function forget_rq_parents(job, ids)
  for _, id in ipairs(ids) do redis.pcall('SREM', rq_dependents_key(id), job.id) end
  call('DEL', rq_parents_key(job.id))
end

-- RQ keeps the jobs over a rate_limit out of the queue until one of its workers frees a slot. No such worker will
-- run this job, so its slot is passed on here.
local function free_rq_rate_slot(job)
  local name = call('HGET', job.key, 'rate_limit_key')
  local limit = name and K.rate_limit .. name
  if not limit or redis.pcall('ZREM', limit .. ':allowed', job.id) ~= 1 then return end
  for _ = 1, 100 do
    local id = redis.pcall('ZPOPMIN', limit .. ':rate_limited')[1]
    if not id then return end
    local waiting = load(id)
    if waiting and waiting.status == 'rate_limited' then
      call('ZADD', limit .. ':allowed', floor(now / 1000), id)
      call('SADD', K.queues, K.queue .. waiting.queue)
      return store_for_import(waiting, 0)
    end
  end
end
