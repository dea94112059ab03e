-- Jobs that wait for other jobs, and their release once those have ended.
-- Where there are shards, each knows the other by a reference. A parent's has the flag 'd' once it has finished.
-- Invariants:
--   A waiting job's field `after` names its parents that have yet to finish, separated by spaces. A batch's callback
--   has the parent '/<batch>', which is no job's id.
--   K.dependents has each parent's waiting jobs, in the order in which they came, and they are released in that order.
--   K.releasing lists the parents that have ended and whose dependents have not all been released or canceled yet.
-- include lanes/_lanes
-- include enqueue/_idempotency
-- include history/_readers
-- include shards/messages/_reading

-- claims/_endings.lua defines these, and any script that lets a waiting job go on includes that.
local cancel
local follow_debounced_parent

-- Returns the id that stands for a parent, and 'finished', 'canceled', 'unknown' or where it is now.
local function parent_state(id)
  local job = load(id)
  if not job then
    local owner = receipt_for(id)
    if owner and owner ~= id then return parent_state(owner) end
    return id, has_finished(id) and 'finished' or 'unknown'
  end
  -- A job that waits for import has only RQ's status. Any phase is that of an earlier job with the same id.
  return id, awaits_import(job) and (job.status or 'queued') or job.phase
end

local function words(text)
  local found = {}
  for word in string.gmatch(text or '', '[^ ]+') do found[#found + 1] = word end
  return found
end

-- Further arguments are fields to write, `after` among them. The score of inf keeps the job out of its queue's oldest
-- age and max_waiting, as a delayed job is.
local function start_waiting(job, ...)
  move(job, 'after', ...)
  buffer('ZADD', K.deferred .. job.queue, 'inf', job.id)
end

-- Registers a job with its parents, and returns those that have yet to finish. It may read the results of them all,
-- so its field `reads` has their number and the first.
local function add_dependent(job, ids)
  local parents, seen, serial = {}, {}, nil
  for _, given in ipairs(ids) do
    local name, address, flags = split_reference(given)
    if name then
      read_on(job, address)
      send(address, 'depend', name, job.id, flags == '')
      if flags == '' then parents[#parents + 1] = given end
    else
      local id, state = parent_state(given)
      if state ~= 'finished' or redis.pcall('HEXISTS', K.job .. id, 'phase') == 1 then add_reading_job(id, job.id) end
      if state ~= 'finished' and not seen[id] then
        serial = serial or add(K.settings, 'serial', 1)
        seen[id], parents[#parents + 1] = true, id
        call('ZADD', K.dependents .. id, format('%d', serial), job.id)
        call('HSET', K.job .. id, 'more', '1', 'awaited', '1')
      end
    end
  end
  if ids[1] then set_metadata(job, 'reads', #ids .. ' ' .. ids[1]) end
  return parents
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

-- For a job that has one parent fewer to wait for. If that was its last, it goes to its queue or waits for its time.
local function release_dependent(job, other_parents)
  if other_parents ~= '' then return call('HSET', job.key, 'after', other_parents) end
  if job.status == 'canceled' then return cancel(job, 'canceled with an RQ tool') end
  local due = uint(call('HGET', job.key, 'not_before'))
  undefer(job)
  if due > now then
    schedule(job, 'delayed', due, 'since', format('%d', due))
  else
    enter_queue(job, 'since', now_text)
  end
  call('HDEL', job.key, 'after', 'not_before')
end

-- Adds an ended parent to K.releasing. Without a `reason` to cancel its dependents, it has finished. Their set gets a
-- new name, because by their turn the parent may have left the history, and RQ's client may have used its id again.
local function queue_dependents(parent, reason)
  if call('EXISTS', K.dependents .. parent) == 0 then return end
  -- A parent that was deleted, or that an RQ worker ran, never passes through the history.
  if redis.pcall('HEXISTS', K.job .. parent, 'phase') ~= 1 then call('UNLINK', K.readers .. parent) end
  local name = '#' .. format('%d', add(K.settings, 'serial', 1)) .. '@' .. now_text
  call('RPUSH', K.releasing, name .. '\n' .. parent .. '\n' .. (reason or ''))
  call('RENAME', K.dependents .. parent, K.dependents .. name)
end

local tells_left, telling = 250, false

-- Releases or cancels a bounded number of the dependents in K.releasing, and maintenance does the rest. `cancel` calls
-- this in turn, and `telling` makes that a loop instead of a recursion. Returns true if some may be left.
local function tell_dependents()
  if telling then return end
  telling = true
  while tells_left > 0 do
    local entry = call('LINDEX', K.releasing, 0)
    if not entry then break end
    local name, parent, reason = unpack(split(entry))
    local id, ended = call('ZRANGE', K.dependents .. name, 0, 0)[1] or '', uint(string.match(name, '@(%d+)$') or now)
    local job, other_parents = dependent_of(parent, id)
    if job and ended < now then
      job.fell_due = math.min(math.max(ended, uint(get_metadata(job, 'not_before'))), now)
    end
    if job and get_metadata(job, 'debounce') then
      follow_debounced_parent(job, parent, reason)
    elseif job and reason == '' then
      release_dependent(job, other_parents)
    elseif job then
      cancel(job, reason, true)
    else
      send_about(id, 'parent ended', parent, reason)
    end
    -- It leaves the set last, so that it is not forgotten if the script fails.
    call('ZREM', K.dependents .. name, id)
    if call('EXISTS', K.dependents .. name) == 0 then call('LPOP', K.releasing) end
    -- A job with many parents is more work, above all when it is canceled and must leave each of them.
    tells_left = tells_left - 1 - (job and floor(#other_parents / (reason == '' and 5000 or 250)) or 0)
  end
  telling = false
  return tells_left <= 0
end

local function reason_for_dependents(parent, reason)
  return 'canceled because it waited for job ' .. parent .. ', which was ' .. reason
end
