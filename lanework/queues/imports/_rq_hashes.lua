-- Reading hashes that another program wrote.
-- Invariant: any field may hold anything, so none is trusted, and none is returned if it is too large.
-- include jobs/_job
-- include registry/_workers
-- include scripting/_many_queues

local MOST_FIELD_BYTES = 8 * 1024 * 1024 + 65536
-- In K.deferred, jobs that are not imported yet are scored in seconds, and all others in milliseconds.
local LAST_RQ_SCORE = '100000000000'

-- Puts a job behind all the deferred jobs that wait for import. Its score is centuries ahead, because the tools of
-- RQ 2.0 to 2.7 fail a deferred job whose score has passed.
local function defer_for_import(queue, id)
  local deferred = K.deferred .. queue
  local last = call('ZRANGE', deferred, LAST_RQ_SCORE, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  call('ZADD', deferred, format('%.5f', math.max(tonumber(last) or 0, now / 1000 + 1e10) + 0.00001), id)
end

-- The named fields that are not empty, and their size. One that is too long is named in `oversized`.
local function read_rq_hash(key, names)
  local fields, bytes, wanted = {}, 0, {}
  for _, name in ipairs(names) do
    if (name == 'data' or name == 'meta') and call('HSTRLEN', key, name) > MOST_FIELD_BYTES then
      fields.oversized = name
    else
      wanted[#wanted + 1] = name
    end
  end
  for i, value in ipairs(call('HMGET', key, unpack(wanted))) do
    if value and #value > MOST_FIELD_BYTES then
      fields.oversized = wanted[i]
    elseif value and value ~= '' then
      fields[wanted[i]], bytes = value, bytes + #value
    end
  end
  return fields, bytes
end

-- An old RQ app may share the Redis. `own` is a set of queues that count even while they have no worker.
local function is_served(queue, own)
  return (own[queue] or call('EXISTS', K.queue_heartbeats .. queue) == 1) and not rq_worker_of(queue)
end

-- The queues that Lanework serves, and on which deferred jobs wait for import.
-- With `or_dependents`, also those where imports/find_unimported.lua must look among the dependents for RQ's.
local function queues_with_deferred(own_queues, or_dependents)
  local own, found = {}, {}
  for _, queue in ipairs(own_queues) do own[queue] = true end
  for _, queue in ipairs(known_queues()) do
    local has_any = call('ZCOUNT', K.deferred .. queue, '-inf', LAST_RQ_SCORE) > 0
      or or_dependents and call('ZCOUNT', K.deferred .. queue, 'inf', 'inf') > 0
    if has_any and is_served(queue, own) then
      found[#found + 1] = queue
    end
  end
  return found
end
