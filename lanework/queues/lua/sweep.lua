#!lua flags=allow-oom
-- One slice of the repairs that RQ's tools, or a script cut short, can make necessary.
-- ARGV: 'lanes', 'jobs' or 'counts'; how many to look at. Where it stopped is kept in K.settings.
-- Returns {1 if it has reached the end, {what it repaired}}.
-- include endings

local part, size, repairs = ARGV[1], ARGV[2], {}
local cursor = string.match(call('HGET', K.settings, 'sweep:' .. part) or '', '^%d+$') or '0'

local function repaired(what)
  repairs[#repairs + 1] = what
  tally('repaired\n\n', 1)
end

local function is_claimed(id)
  for _, holder in ipairs(call('ZRANGE', K.leases, 0, -1)) do
    if call('HEXISTS', K.claims .. holder, id) == 1 then return true end
  end
end

-- How a job that others wait for has ended: 'finished', 'canceled' or 'unknown'. Nil if it has not.
local function ending_of(id)
  local _, state = parent_state(id)
  if state == 'finished' or state == 'canceled' or state == 'unknown' and not is_claimed(id) then return state end
end

local function sweep_lane(lane)
  local head = lane_head(lane)
  local job = head and load(head)
  local in_place = job and job.lane == lane and job.phase ~= 'finished' and job.phase ~= 'canceled'
  -- A head that was deleted while it ran keeps the lane until that run is over.
  if head and not in_place and not is_claimed(head) then
    release_hold(lane)
    advance_lane(lane)
    repaired('lane ' .. lane .. ' had lost its head, job ' .. head)
  end
end

-- A ready list is in the order in which jobs became ready. So a job is missing from it if it is not among
-- the first 500, yet became ready before the last of those. An id listed twice does no harm.
local fronts = {}
local function is_unlisted(job)
  local front = fronts[job.queue]
  if not front then
    flush()
    local ids = call('LRANGE', K.queue .. job.queue, 0, 499)
    front = {ids = {}, up_to = math.huge}
    for _, id in ipairs(ids) do front.ids[id] = true end
    if #ids == 500 then front.up_to = whole(redis.pcall('HGET', K.job .. ids[500], 'ready')) end
    fronts[job.queue] = front
  end
  local ready = whole(call('HGET', job.key, 'ready'))
  return not front.ids[job.id] and ready < front.up_to and ready < now
end

-- Finds a parent that ended without a word: an RQ tool deleted or canceled it, or a stock worker ran it.
-- The later ones get their turn as the first finish.
local function sweep_parents(job)
  local parents = words(call('HGET', job.key, 'after'))
  for i = 1, math.min(#parents, 10) do
    local parent = parents[i]
    local state = ending_of(parent)
    if state and call('EXISTS', K.dependents .. parent) == 1 then
      local how = state == 'unknown' and 'deleted' or 'canceled'
      queue_dependents(parent, state ~= 'finished' and reason_for_dependents(parent, how))
      repaired('jobs still waited for job ' .. parent .. ', which had ended')
    end
  end
end

local function sweep_job(job)
  if job.status ~= STATUS[job.phase] then
    -- An id that stock RQ used again is a new job, which a worker will adopt.
    local adopted = noted(job, 'adopted')
    if adopted and adopted ~= call('HGET', job.key, 'created_at') then return end
    reconcile(job)
    repaired('an RQ tool had changed the status of job ' .. job.id)
  elseif job.phase == 'after' then
    sweep_parents(job)
  elseif job.phase == 'ready' and is_unlisted(job) then
    make_ready(job)
    call('SADD', K.queues, K.queue .. job.queue)
    repaired('job ' .. job.id .. ' was in no list')
  elseif job.phase == 'dead' and not call('ZSCORE', K.failed .. job.queue, job.id) then
    list_dead_letter(job, now)
    repaired('dead letter ' .. job.id .. ' was in no list')
  end
end

local function drop_strays(key, status)
  local ids = call('ZRANDMEMBER', key, 50)
  ids[#ids + 1] = call('ZRANGE', key, 0, 0)[1]
  for _, id in ipairs(ids) do
    local job = load(id)
    if (not job or job.phase and STATUS[job.phase] ~= status) and call('ZREM', key, id) == 1 then
      repaired('job ' .. id .. ' was still counted as ' .. status)
    end
  end
end

local function sweep_counts()
  for _, key in ipairs(call('SRANDMEMBER', K.queues, 10)) do
    local queue = string.sub(key, #(K.queue) + 1)
    if call('HEXISTS', K.served, queue) == 1 or call('EXISTS', K.queue_crew .. queue) == 1 then
      drop_strays(K.deferred .. queue, 'deferred')
      drop_strays(K.failed .. queue, 'failed')
    end
  end
  for _, cause in ipairs(call('SRANDMEMBER', K.causes, 10)) do
    drop_strays(K.dead .. cause, 'failed')
    if call('EXISTS', K.dead .. cause) == 0 then call('SREM', K.causes, cause) end
  end
  for _, lane in ipairs(call('HRANDFIELD', K.held, 5)) do
    if lane_record(lane) then hold_lane(lane) else release_hold(lane) end
  end
  for _, id in ipairs(call('SRANDMEMBER', K.canceling, 5)) do
    if not is_claimed(id) then call('SREM', K.canceling, id) end
  end
  if call('EXISTS', K.held) == 0 then call('DEL', K.blocked) end
end

-- A job that an RQ tool deleted counts as canceled. Returns true if it found any.
local function sweep_batches()
  local before = #repairs
  for _, id in ipairs(call('ZRANDMEMBER', K.batches, 10)) do
    for _, set in ipairs({'/pending', '/dead'}) do
      for _, job_id in ipairs(call('SRANDMEMBER', K.batch .. id .. set, #repairs - before < 250 and 100 or 0)) do
        local state = ending_of(job_id)
        if state then
          leave_batch(id, job_id, state == 'finished' and state or 'canceled')
          repaired('batch ' .. id .. ' still waited for job ' .. job_id .. ', which was gone')
        end
      end
    end
  end
  return #repairs > before
end

if part == 'lanes' then
  local page = call('HSCAN', K.lanes, cursor, 'COUNT', size)
  cursor = page[1]
  for i = 1, #page[2], 2 do sweep_lane(page[2][i]) end
elseif part == 'jobs' then
  local page = call('SCAN', cursor, 'MATCH', string.gsub(K.job, '%p', '\\%0') .. '*', 'COUNT', size)
  cursor = page[1]
  for _, key in ipairs(page[2]) do
    local job = load(string.sub(key, #(K.job) + 1))
    if job and job.phase then sweep_job(job) end
  end
else
  if cursor == '0' then sweep_counts() end
  cursor = sweep_batches() and 'batches' or '0'
end
tell_dependents()

if cursor == '0' then call('HDEL', K.settings, 'sweep:' .. part) else call('HSET', K.settings, 'sweep:' .. part, cursor) end
save_history()
return done({cursor == '0' and 1 or 0, repairs})
