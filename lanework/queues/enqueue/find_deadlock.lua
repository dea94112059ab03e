#!lua flags=allow-oom
-- Notes that a running job waits for room to enqueue, and finds out whether it waits for itself: whether the
-- jobs that would make room are behind its lane, or behind slots that only such waiting jobs hold.
-- ARGV: the job, as enqueue/_sender.lua takes it, and the queue that is full, or '' if Redis is.
-- Returns nil, or {'lane', 'queue' or 'limit', its name, the jobs behind it, the waiting jobs that hold it}.
-- The caller then gives up, and so no longer counts as waiting: one free slot is enough for the others.
-- Keeps to the stored format.
-- include enqueue/_sender
-- include limits/_limits
-- include lanes/_lane_heads

local LASTS, MOST = 2000, 1000
-- Any other job that can run may free the memory that is needed.
local NEARLY_ALL = 0.95

local sender, full_queue = ARGV[1], ARGV[2]
-- Jobs that wait for different room may well get theirs, so each kind has its own set.
local stalled = K.stalled .. full_queue

-- The queue and the slots of a run, and its holder.
local function claim_of(run)
  local id, token = string.match(run, '^(.*) ([^ ]*)$')
  local holder = string.match(token or '', '^[^-]*')
  local lines = split(id and call('HGET', K.claims .. holder, id) or '')
  return lines[1] == token and {unpack(lines, 2)} or {}, holder
end

local function waiting_in(queue)
  return call('LLEN', K.queue .. queue) + call('ZCOUNT', K.deferred .. queue, '-inf', '(inf')
end

local function counts(queue)
  return full_queue == '' or queue == full_queue
end

local function behind_lane(lane)
  local ids = {}
  for id in string.gmatch(lane_record(lane) or '', ' ([^ +]+)') do ids[#ids + 1] = id end
  local last = load(call('LINDEX', K.overflow .. lane, -1) or ids[#ids] or '')
  return last and counts(last.queue) and #ids + call('LLEN', K.overflow .. lane) or 0
end

local function behind_gate(limiter)
  local jobs = 0
  for _, group in ipairs(call('LRANGE', K.waiters .. limiter, 0, MOST - 1)) do
    if counts(split(group)[1]) then jobs = jobs + call('LLEN', K.parked .. group) end
  end
  return jobs
end

local job = claimed_job(string.match(sender, '^(.*) ([^ ]*)$'))
if not job then return nil end
local own, holder = claim_of(sender)
local concurrency = whole(call('GET', K.concurrency .. job.queue))
if not (job.lane or own[2] or concurrency > 0) then return nil end

call('ZREMRANGEBYSCORE', stalled, '-inf', now_text)
call('ZADD', stalled, format('%d', now + LASTS), sender)
call('PEXPIRE', stalled, LASTS)
local in_queue, in_gate = 0, {}
for _, run in ipairs(call('ZRANGE', stalled, 0, MOST - 1)) do
  local held = claim_of(run)
  if held[1] == job.queue then in_queue = in_queue + 1 end
  for i = 2, #held do in_gate[held[i]] = (in_gate[held[i]] or 0) + 1 end
end

local causes = {}
if job.lane and heads_lane(job) then causes[1] = {'lane', job.lane, behind_lane(job.lane), 1} end
if concurrency > 0 and in_queue >= concurrency and counts(job.queue) then
  causes[#causes + 1] = {'queue', job.queue, waiting_in(job.queue), in_queue}
end
local policy = unpacked(call('HGET', K.policy .. (call('HGET', K.claims .. holder, '#worker') or ''), job.task)) or {}
for _, limit in ipairs(type(policy.limits) == 'table' and policy.limits or {}) do
  local limiter = limiter_of(limit, tenant_digest(job))
  if limit[2] > 0 and (in_gate[limiter] or 0) >= limit[2] then
    causes[#causes + 1] = {'limit', limit[1], behind_gate(limiter), in_gate[limiter]}
  end
end
if not causes[1] then return nil end

local waiting = 0
for _, key in ipairs(full_queue == '' and call('SRANDMEMBER', K.queues, MOST) or {K.queue .. full_queue}) do
  waiting = waiting + waiting_in(string.sub(key, #(K.queue) + 1))
end
for _, cause in ipairs(causes) do
  -- A full queue has room again as soon as any one of its jobs starts.
  if cause[3] > 0 and cause[3] >= waiting * (full_queue == '' and NEARLY_ALL or 1) then
    call('ZREM', stalled, sender)
    return cause
  end
end
return nil
