#!lua flags=allow-oom
-- One slice of the repairs that RQ's tools, damage or a script cut short can make necessary.
-- ARGV: 'lanes', 'jobs' or 'counts'; how many to look at. Where it stopped is kept in K.settings.
-- Returns {1 if it has reached the end, {what it repaired}}.
-- include repair/_consistency
-- include registry/_workers

local DAMAGE_KEPT_SECONDS = 7 * 86400
local part, size, repairs = ARGV[1], ARGV[2], {}
local cursor = string.match(call('HGET', K.settings, 'sweep:' .. part) or '', '^%d+$') or '0'

local function repaired(what)
  repairs[#repairs + 1] = what
  tally('repaired\n\n', 1)
end

local function repair_now(_, _, _, problem, repair)
  repair()
  repaired(problem)
end

local function drop_strays(key, status)
  local ids = call('ZRANDMEMBER', key, 50)
  ids[#ids + 1] = call('ZRANGE', key, 0, 0)[1]
  for _, id in ipairs(ids) do
    local job = load(id)
    local is_stray = not job or STATUS[job.phase] ~= status and not awaits_import(job)
    if is_stray and call('ZREM', key, id) == 1 then
      repaired('job ' .. id .. ' was still counted as ' .. status)
    end
  end
end

-- The check of a running job needs its entry, and removes it if there is no claim.
local function drop_stray_runs(queue)
  for _, run in ipairs(call('ZRANDMEMBER', K.wip .. queue, 50)) do
    local id = string.match(run, '^[^:]*')
    local claim, job = claim_on(id, consumer_in(run)), load(id)
    local is_held = claim and id .. claim.run == run
    if not is_held and (not job or job.phase and (job.phase ~= 'running' or #runs_of(job) > 1)) then
      call('ZREM', K.wip .. queue, run)
      ringing[queue] = true
      repaired('job ' .. id .. ' was still counted as started')
    end
  end
end

local function sweep_damage()
  for _, key in ipairs(call('LPOP', K.damaged .. '#new', 100) or {}) do
    repaired('key ' .. P .. key .. ' held the wrong type, and was moved to ' .. K.damaged .. key)
  end
  for _, key in ipairs(call('ZRANGE', K.damaged .. '#keys', '-inf', floor(now / 1000) - DAMAGE_KEPT_SECONDS, 'BYSCORE')) do
    call('UNLINK', K.damaged .. key)
    call('ZREM', K.damaged .. '#keys', key)
  end
end

-- A worker that is missing from its queue's crew would be taken for one of stock RQ's.
local function sweep_workers(queue)
  for _, key in ipairs(call('SDIFF', K.queue_workers .. queue, K.queue_heartbeats .. queue)) do
    if redis.pcall('HEXISTS', key, 'lanework') == 1 then
      call('SADD', K.queue_heartbeats .. queue, key)
      repaired('worker ' .. string.sub(key, #(K.worker) + 1) .. ' was not listed for queue ' .. queue)
    end
  end
end

local function sweep_counts()
  for _, key in ipairs(call('SRANDMEMBER', K.queues, 10)) do
    local queue = string.sub(key, #(K.queue) + 1)
    sweep_workers(queue)
    if call('HEXISTS', K.served, queue) == 1 or call('EXISTS', K.queue_heartbeats .. queue) == 1 then
      drop_strays(K.deferred .. queue, 'deferred')
      drop_strays(K.failed .. queue, 'failed')
      drop_strays(K.scheduled .. queue, 'scheduled')
      if not stock_worker(queue) then drop_stray_runs(queue) end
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
  for _, member in ipairs(call('ZRANDMEMBER', K.unjoined, 100)) do
    if not select(2, read_unjoined(member)) then call('ZREM', K.unjoined, member) end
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

-- Jobs whose lane or list was lost wait until a whole sweep has found no more of them.
local function end_search_for_lost_jobs()
  local state = call('HGET', K.settings, 'rebuilding')
  if state == 'found' then call('HSET', K.settings, 'rebuilding', 'looking') else call('HDEL', K.settings, 'rebuilding') end
end

if part == 'counts' then
  if cursor == '0' then sweep_counts() end
  cursor = check_page('claims', cursor, size, repair_now)
  if cursor == '0' and sweep_batches() then cursor = 'batches' end
  sweep_damage()
else
  cursor = check_page(part, cursor, size, repair_now)
  if part == 'jobs' and cursor == '0' then end_search_for_lost_jobs() end
end
tell_dependents()

if cursor == '0' then call('HDEL', K.settings, 'sweep:' .. part) else call('HSET', K.settings, 'sweep:' .. part, cursor) end
save_history()
return done({cursor == '0' and 1 or 0, repairs})
