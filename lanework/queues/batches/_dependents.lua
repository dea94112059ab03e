-- Jobs that wait for other jobs. A waiting job's `after` field names the parents that have yet to finish,
-- parted by spaces, and K.dependents has each parent's waiting jobs in the order in which they came.
-- A batch's callback has the parent '/<batch>', which is no job's id.
-- include lanes/_lanes
-- include enqueue/_idempotency
-- include history/_readers

-- claims/_endings.lua defines it, and any script that lets a waiting job go on includes that.
local cancel

-- Returns the id that stands for a parent, and 'finished', 'canceled', 'unknown' or where it is now.
local function parent_state(id)
  local job = load(id)
  if not job then
    local owner = receipt_for(id)
    if owner and owner ~= id then return parent_state(owner) end
    return id, has_finished(id) and 'finished' or 'unknown'
  end
  -- Stock RQ's own status is all there is until a worker adopts the job, or a new one with the same id.
  return id, awaits_import(job) and (job.status or 'queued') or job.phase
end

local function words(text)
  local found = {}
  for word in string.gmatch(text or '', '[^ ]+') do found[#found + 1] = word end
  return found
end

-- All that wait for a job or for its batches, however indirectly, as a set. Nil if there are over 1,000.
local function waiters_on(id, batch_ids)
  local found, pending = {}, {id}
  local function include(waiter)
    if waiter and not found[waiter] then found[waiter], pending[#pending + 1] = true, waiter end
  end
  local i = 1
  while pending[i] do
    for _, waiter in ipairs(call('ZRANGE', K.dependents .. pending[i], 0, 1000)) do include(waiter) end
    local its_batches = i == 1 and batch_ids or words(call('HGET', K.job .. pending[i], 'batches'))
    for _, batch_id in ipairs(its_batches) do include(call('HGET', K.batch .. batch_id, 'callback')) end
    if #pending > 1001 then return nil end
    i = i + 1
  end
  return found
end

-- Writes nothing. Returns nil if the job may wait for these, else why not and for which of them:
-- 'unknown parent', 'canceled parent', 'circle', or 'tangle' where too many jobs wait to rule a circle out.
-- For a job that is not stored yet, `job.waiters` is a function that gives its `waiters_on`.
local function refusal_to_wait(job, ids)
  local waiters
  for _, given in ipairs(ids) do
    if given == job.id then return 'circle', given end
    local id, state = parent_state(given)
    if state == 'unknown' or state == 'canceled' then return state .. ' parent', given end
    if state == 'after' then
      waiters = waiters or (job.waiters or waiters_on)(job.id)
      if not waiters or waiters[id] then return waiters and 'circle' or 'tangle', given end
    end
  end
end

-- The score keeps it out of the queue's oldest age and its max_waiting, as a delayed job is.
local function start_waiting(job, parents, ...)
  job.more = '1'
  move(job, 'after', 'more', '1', 'after', table.concat(parents, ' '), ...)
  batch('ZADD', K.deferred .. job.queue, 'inf', job.id)
end

-- Returns the parents that have yet to finish. The job is a reader of all of them, and its field `reads` has
-- their number and the first.
local function add_dependent(job, ids)
  local parents, seen, serial = {}, {}, nil
  for _, given in ipairs(ids) do
    local id, state = parent_state(given)
    if state ~= 'finished' or redis.pcall('HEXISTS', K.job .. id, 'phase') == 1 then add_reading_job(id, job.id) end
    if state ~= 'finished' and not seen[id] then
      serial = serial or add(K.settings, 'serial', 1)
      seen[id], parents[#parents + 1] = true, id
      call('ZADD', K.dependents .. id, format('%d', serial), job.id)
      call('HSET', K.job .. id, 'more', '1', 'awaited', '1')
    end
  end
  if ids[1] then set_metadata(job, 'reads', #ids .. ' ' .. ids[1]) end
  return parents
end

-- Call `refusal_to_wait` first. Returns true if the job now waits, with the further arguments saved as
-- fields. If all have finished, the caller admits the job.
local function wait_for(job, ids, ...)
  local parents = add_dependent(job, ids)
  if #parents > 0 then start_waiting(job, parents, ...) end
  return #parents > 0
end

local function stop_waiting(job)
  for _, id in ipairs(words(call('HGET', job.key, 'after'))) do
    call('ZREM', K.dependents .. id, job.id)
    call('ZREM', K.readers .. id, job.id)
  end
  call('HDEL', job.key, 'after', 'not_before')
end

-- The job, and its other parents, if it still waits for this one.
local function dependent_of(parent, id)
  local job = load(id)
  if not job or job.phase ~= 'after' then return nil end
  local after = ' ' .. (call('HGET', job.key, 'after') or '') .. ' '
  local first, last = string.find(after, ' ' .. parent .. ' ', 1, true)
  if first then return job, string.sub(string.sub(after, 1, first) .. string.sub(after, last + 1), 2, -2) end
end

local function release_dependent(job, other_parents)
  if other_parents ~= '' then return call('HSET', job.key, 'after', other_parents) end
  if job.status == 'canceled' then return cancel(job, 'canceled with an RQ tool') end
  local due = whole(call('HGET', job.key, 'not_before'))
  undefer(job)
  if due > now then schedule(job, 'delayed', due, 'since', format('%d', due)) else enter_queue(job, 'since', now_text) end
  call('HDEL', job.key, 'after', 'not_before')
end

-- Puts an ended parent's dependents in line to be told, under a name of their own: by their turn the
-- parent may have left the history, and stock RQ may have used its id again. No `reason` means it finished.
local function queue_dependents(parent, reason)
  if call('EXISTS', K.dependents .. parent) == 0 then return end
  -- A parent that was deleted, or that a stock worker ran, never passes through the history.
  if redis.pcall('HEXISTS', K.job .. parent, 'phase') ~= 1 then call('UNLINK', K.readers .. parent) end
  local name = '#' .. format('%d', add(K.settings, 'serial', 1)) .. '@' .. now_text
  call('RPUSH', K.releasing, name .. '\n' .. parent .. '\n' .. (reason or ''))
  call('RENAME', K.dependents .. parent, K.dependents .. name)
end

local tells_left, telling = 250, false

-- Tells a bounded number in one call, and the next tick goes on. `cancel` calls this in turn, so a chain
-- is a loop here and not a recursion. Returns true if some may be left.
local function tell_dependents()
  if telling then return end
  telling = true
  while tells_left > 0 do
    local entry = call('LINDEX', K.releasing, 0)
    if not entry then break end
    local name, parent, reason = unpack(split(entry))
    local id, ended = call('ZRANGE', K.dependents .. name, 0, 0)[1] or '', whole(string.match(name, '@(%d+)$') or now)
    local job, other_parents = dependent_of(parent, id)
    if job and ended < now then job.fell_due = math.min(math.max(ended, whole(get_metadata(job, 'not_before'))), now) end
    if job and reason == '' then release_dependent(job, other_parents) end
    if job and reason ~= '' then cancel(job, reason, true) end
    -- It leaves last, so that it is told again if the script fails.
    call('ZREM', K.dependents .. name, id)
    if call('EXISTS', K.dependents .. name) == 0 then call('LPOP', K.releasing) end
    -- A job with many parents is more work, and above all when it must leave them.
    tells_left = tells_left - 1 - (job and floor(#other_parents / (reason == '' and 5000 or 250)) or 0)
  end
  telling = false
  return tells_left <= 0
end

local function reason_for_dependents(parent, reason)
  return 'canceled because it waited for job ' .. parent .. ', which was ' .. reason
end
