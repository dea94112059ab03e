-- The checks of lists: that each entry stands for a job that belongs there. See repair/_consistency.lua.
-- A stray is an entry that can be removed. Invariant: the entry of a job that awaits import is never a stray.
-- include repair/_claim_checks
-- include registry/_workers

-- The kinds of list that a queue has. Each job that has not ended is in exactly one.
local LISTS = {ready = K.queue, deferred = K.deferred, scheduled = K.scheduled, running = K.wip, dead = K.failed}
local FRONT, SEARCHED_WHOLE, SAMPLE = 500, 1000, 50
local fronts, searches_left = {}, 200000

-- Whether an id is in a list, or nil where the list is too long to tell. A longer one is searched if
-- `is_overdue`, given the last of its first ids, says that this one should have been among them.
local function is_in_list(key, id, is_overdue)
  local front = fronts[key]
  if not front then
    flush()
    local ids = call('LRANGE', key, 0, FRONT - 1)
    front = {ids = {}, last = ids[#ids], length = call('LLEN', key)}
    for _, listed in ipairs(ids) do front.ids[listed] = true end
    fronts[key] = front
  end
  if front.ids[id] then return true end
  if searches_left <= 0 or front.length > SEARCHED_WHOLE and not (is_overdue and is_overdue(front.last)) then return end
  searches_left = searches_left - front.length
  flush()
  return call('LPOS', key, id) and true
end

local function id_in(kind, entry)
  return kind == 'running' and string.match(entry, '^[^:]*') or entry
end

-- Whether this is an accepted job whose phase puts it in a list of this kind.
local function belongs_in(kind, job)
  if job and job.phase == 'ready' and job.subqueue and not get_metadata(job, 'unjoined') then
    return kind == 'deferred'
  end
  return job and (job.phase == kind or STATUS[job.phase] == kind)
end

local function is_stray(kind, entry)
  local id = id_in(kind, entry)
  local job = load(id)
  if kind == 'running' then
    local claim = claim_on(id, consumer_in(entry))
    if claim and id .. claim.run == entry then return false end
    -- `run_problem` needs a running job's only entry, and removes it if there is no claim.
    return not job or job.phase and (not belongs_in(kind, job) or #runs_of(job) > 1)
  end
  if not job then return true end
  if belongs_in(kind, job) then return false end
  -- RQ's client may have put the id in a ready list on purpose, and only a claim can act on that.
  if kind == 'ready' then return has_ended(job) and job.status == job.phase end
  return not awaits_import(job)
end

-- Checks a sample of a sorted set, and its first entry, from which the age of a queue's oldest job is read.
local function check_entries(kind, key, queue, found)
  local entries = call('ZRANDMEMBER', key, SAMPLE)
  if #entries == SAMPLE then entries[SAMPLE + 1] = call('ZRANGE', key, 0, 0)[1] end
  for _, entry in ipairs(entries) do
    if is_stray(kind, entry) and call('ZSCORE', key, entry) then
      local id = id_in(kind, entry)
      found(id, queue, '', 'job ' .. id .. ' was still counted as ' .. (STATUS[kind] or kind), function()
        call('ZREM', key, entry)
        if kind == 'running' then to_wake[queue] = true end
      end)
    end
  end
end

-- A worker that is missing from K.queue_heartbeats would be taken for one of RQ's.
local function check_workers(queue, found)
  for _, key in ipairs(call('SDIFF', K.queue_workers .. queue, K.queue_heartbeats .. queue)) do
    if try('HEXISTS', key, 'lanework') == 1 then
      found('', queue, '', 'worker ' .. string.sub(key, #(K.worker) + 1) .. ' was not listed for queue ' .. queue,
        function() call('SADD', K.queue_heartbeats .. queue, key) end)
    end
  end
end

-- Takes a member of K.queues. A stray in a ready list is no problem, since a claim drops it.
local function check_queue_lists(key, found)
  local queue = string.sub(key, #(K.queue) + 1)
  check_workers(queue, found)
  -- A queue that Lanework has never served is RQ's alone.
  if call('HEXISTS', K.served, queue) == 0 and call('EXISTS', K.queue_heartbeats .. queue) == 0 then return end
  for _, kind in ipairs({'deferred', 'dead', 'scheduled', not rq_worker_of(queue) and 'running' or nil}) do
    check_entries(kind, LISTS[kind] .. queue, queue, found)
  end
end

local function check_cause(cause, found)
  check_entries('dead', K.dead .. cause, split(cause)[1], found)
end

-- How a job that others wait for has ended: 'finished', 'canceled' or 'unknown'. Nil if it has not.
local function ending_of(id)
  local _, state = parent_state(id)
  if state == 'finished' or state == 'canceled' or state == 'unknown' and not is_claimed(id) then return state end
end

-- A job that an RQ tool deleted counts as canceled.
local function check_batch(batch_id, found)
  for _, set in ipairs({'/pending', '/dead'}) do
    for _, id in ipairs(call('SRANDMEMBER', K.batch .. batch_id .. set, 100)) do
      local state = not split_reference(id) and ending_of(id)
      if state then
        found(id, '', '', 'batch ' .. batch_id .. ' still waited for job ' .. id .. ', which was gone',
          function() leave_batch(batch_id, id, state == 'finished' and state or 'canceled') end)
      end
    end
  end
end
