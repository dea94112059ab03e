-- The terms of limits. Workers of two releases may declare different ones, and all obey those of the regular
-- worker that began to serve last. They are written into each worker's policies, where claims read them.
-- Terms are {task = {limit, ...}}, with each limit as in limits/_limits.lua. K.limits holds them by their digest.
-- include limits/_reopening
-- include limits/_queue_concurrency

local function declare_terms(packed)
  local digest = redis.sha1hex(packed)
  call('HSET', K.limits, 'terms:' .. digest, packed, 'review', '1')
  return digest
end

local function put_terms_first(worker_key)
  call('HSET', worker_key, 'rank', add(K.limits, 'rank', 1))
  call('HSET', K.limits, 'review', '1')
end

-- Returns nil for garbage.
local function read_terms(key, field)
  local terms = unpacked(call('HGET', key, field))
  for task, limits in pairs(terms or {}) do
    if type(task) ~= 'string' or type(limits) ~= 'table' then return nil end
    for _, limit in pairs(limits) do
      if type(limit) ~= 'table' or type(limit[1]) ~= 'string' then return nil end
      for i = 2, 4 do
        if type(limit[i]) ~= 'number' then return nil end
      end
    end
  end
  return terms
end

-- Each worker's name and terms, with the one whose terms count most at the end. Drops the terms that none has.
local function ranked_workers()
  local workers, by_field = {}, {}
  for _, name in ipairs(call('ZRANGE', K.heartbeats, 0, -1)) do
    local f = call('HMGET', K.worker .. name, 'terms', 'rank')
    local field = 'terms:' .. (f[1] or '')
    by_field[field] = by_field[field] or read_terms(K.limits, field)
    if by_field[field] then workers[#workers + 1] = {name = name, rank = whole(f[2]), terms = by_field[field]} end
  end
  for _, field in ipairs(call('HKEYS', K.limits)) do
    if string.sub(field, 1, 6) == 'terms:' and not by_field[field] then call('HDEL', K.limits, field) end
  end
  table.sort(workers, function(a, b) return a.rank < b.rank or a.rank == b.rank and a.name < b.name end)
  return workers
end

-- The limits of each task that has any. A limit has one set of terms, whichever release lists it for the task.
local function terms_in_force(workers)
  local seen, by_task, by_name, in_force = {}, {}, {}, {}
  for i = #workers, 1, -1 do
    for task, limits in pairs(seen[workers[i].terms] and {} or workers[i].terms) do
      by_task[task] = by_task[task] or limits
      for _, limit in ipairs(limits) do by_name[limit[1]] = by_name[limit[1]] or limit end
    end
    seen[workers[i].terms] = true
  end
  for task, limits in pairs(by_task) do
    for i, limit in ipairs(limits) do
      in_force[task] = in_force[task] or {}
      in_force[task][i] = by_name[limit[1]]
    end
  end
  return in_force
end

local function differ(first, second)
  for task, limits in pairs(first) do
    if cmsgpack.pack(limits) ~= cmsgpack.pack(second[task] or {}) then return true end
  end
  for task in pairs(second) do
    if not first[task] then return true end
  end
end

-- A task that has lost its limits keeps them, with nothing limited, until its groups have been reopened.
-- Without any, its new jobs would go past those that are still parked.
local function lift(lifted, before, in_force)
  for task, limits in pairs(before) do
    for i, limit in ipairs(in_force[task] and {} or limits) do
      lifted[task] = lifted[task] or {}
      lifted[task][i] = {limit[1], 0, 0, 0, limit[5]}
    end
  end
  return lifted
end

local function write_policies(worker, in_force, lifted)
  local key, policies = K.policy .. worker.name, {}
  local fields = call('HGETALL', key)
  for i = 1, #fields, 2 do policies[fields[i]] = unpacked(fields[i + 1]) end
  for task in pairs(worker.terms) do
    local limits = in_force[task] or lifted[task]
    local policy = policies[task] or limits and {}
    if policy then
      policy.limits, policy.per_tenant = limits or {}, false
      for _, limit in ipairs(policy.limits) do policy.per_tenant = policy.per_tenant or limit[5] == true end
      batch('HSET', key, task, cmsgpack.pack(policy))
    end
  end
end

-- Acts on workers that have come or gone, and reopens some of the groups that wait under earlier terms.
-- `newcomer` names a worker whose policies have no limits yet. Returns true if there is more to reopen.
local function enforce_terms(newcomer)
  local f = call('HMGET', K.limits, 'review', 'reopening')
  if not (f[1] or f[2]) then return false end
  call('HDEL', K.limits, 'review')
  local workers, before = ranked_workers(), read_terms(K.settings, 'limits_in_force')
  enforce_concurrency(workers)
  local in_force = terms_in_force(workers)
  local lifted, changed = read_terms(K.limits, 'lifted') or {}, not before or differ(before, in_force)
  if changed then
    call('HSET', K.settings, 'limits_in_force', cmsgpack.pack(in_force))
    call('HSET', K.limits, 'lifted', cmsgpack.pack(lift(lifted, before or {}, in_force)))
    begin_reopening(before or {})
  end
  local has_more = reopen_some()
  if not has_more and call('HDEL', K.limits, 'lifted') == 1 then lifted, changed = {}, true end
  for _, worker in ipairs(workers) do
    if changed or worker.name == newcomer then write_policies(worker, in_force, lifted) end
  end
  return has_more
end
