-- The permits' own shard. A permit is stored there as a job of its group's queue, task, tenant and priority, with
-- the payload '<address> <number> <group>'. So the ordinary scripts decide when a consumer may claim it.
-- Invariant: a permit holds its limits' slots until its run is over, or its consumer's lease is.
-- include claims/_endings
-- include claims/_claims

local function on_permit_wanted(from, number, group, tenant)
  local queue, subqueue = queue_and_subqueue(group)
  local id = 'permit-' .. from .. '-' .. number
  local job = {
    id = id, key = K.job .. id, queue = queue, task = split(group)[2], subqueue = subqueue ~= PLAIN and subqueue or nil,
  }
  call('SADD', K.queues, K.queue .. queue)
  accept(job, {tenant = tenant or nil}, 'origin', queue, 'task', job.task,
    'data', from .. ' ' .. number .. ' ' .. group, 'created_at', timestamp(), 'since', now_text)
end

-- A run 'finished', 'failed' as a breaker counts it, or otherwise 'ran'. An 'unused' permit started nothing, and
-- nor did one that came 'early', but that is still wanted.
local function on_permit_returned(_, id, token, verdict)
  local consumer = string.match(token, '^[^-]*')
  local text = call('HGET', K.claims .. consumer, id)
  local claim, job = text and parse_claim(consumer, text), load(id)
  if not (job and claim and claim.token == token) then return end
  release_claim(claim, id)
  if verdict == 'finished' or verdict == 'failed' then tell_breakers(claim.limiters, verdict == 'failed') end
  leave_limiters(claim.limiters, verdict == 'unused' or verdict == 'early')
  to_wake[job.queue] = true
  if verdict == 'early' then return park_in_front(job, claim.limiters) or make_ready(job, true) end
  forget_related(id, nil, job.has_metadata)
  call('DEL', job.key)
  count('finished', job)
end
