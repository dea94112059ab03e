#!lua flags=allow-oom
-- One slice of what must be put right after Redis's clock has stepped back. Anyone may call it.
-- `repair` in K.clock is '<part> <cursor>'. Returns 1 if there is more to do.
-- include jobs/_record
-- include maintenance/_clock
-- include alerts/_alerts
-- include scripting/_timestamps

local SLICE, MOST_STARTS = 300, 2000
local SHORTEST_LEASE, ROLE, DELIVERY_LEASE, READER, LONGEST_PACE = 5000, 3000, 30000, 60000, 2000
local DEAD_LETTER_OFFSET = 1e10
local JOB_FIELDS = {
  'ready', 'head_since', 'unknown_since', 'declared_at', 'since', 'timer', 'timer_base', 'not_before',
  'scheduled_for', 'error', 'cron', 'last_job', 'fired', 'direct', 'created_at',
}

local drift = notice_jump()
local state = call('HMGET', K.clock, 'repair', 'step', 'back_by', 'longest_lease', 'lag_until')
if not state[1] then return 0 end
local step_back, back_by = math.max(0 - signed(state[2]), 0), whole(state[3])
local longest_lease, lag_until = whole(state[4]), whole(state[5])

-- Something that has happened cannot lie in the future, so it was timed before the step.
local function past(stamp)
  return stamp > now and math.max(math.min(stamp - step_back, now), 0) or stamp
end

-- An end keeps what was left of it before the step. It may have been set since, so it keeps `least` too.
local function shortened(ends, least)
  return math.min(ends, math.max(ends - back_by, now + least))
end

-- Scores anew up to `most` of the members that lie past `limit`. Returns true if there may be more.
local function rescore(key, limit, most, score_of)
  local entries = call('ZRANGE', key, format('(%d', limit), '(inf', 'BYSCORE', 'LIMIT', 0, most, 'WITHSCORES')
  for i = 1, #entries, 2 do
    call('ZADD', key, format('%d', score_of(whole(entries[i + 1]), entries[i])), entries[i])
  end
  return #entries == 2 * most
end

local function repair_leases()
  local least = math.max(longest_lease, SHORTEST_LEASE)
  for _, key in ipairs({K.leases, K.heartbeats}) do
    rescore(key, now + least, 20000, function(ends) return shortened(ends, least) end)
  end
end

local function repair_roles()
  rescore(K.schedulers, now + ROLE, 1000, function(ends) return shortened(ends, ROLE) end)
  local ends = whole(call('HGET', K.settings, 'stand_in_until'))
  if ends > now + ROLE then call('HSET', K.settings, 'stand_in_until', format('%d', now + ROLE)) end
end

local function repair_settings()
  call('HDEL', K.settings, 'roomy_until')
  if whole(call('HGET', K.settings, 'forgotten')) > now then call('HSET', K.settings, 'forgotten', now_text) end
  if add(K.settings, 'expiry_lag', 0 - back_by) <= 0 then call('HDEL', K.settings, 'expiry_lag') end
  call('HSET', K.clock, 'lag_until', format('%d', shortened(lag_until, 0)))
end

local function repair_pauses()
  local fields = call('HGETALL', K.paused)
  for i = 1, #fields, 2 do
    local stamp = whole(fields[i + 1])
    stamp = string.sub(fields[i], 1, 6) == 'limit:' and shortened(stamp, 0) or past(stamp)
    call('HSET', K.paused, fields[i], format('%d', stamp))
  end
end

local function repair_alerts()
  local fields = call('HGETALL', K.alerts)
  for i = 1, #fields, 2 do
    local alert = alert_record(fields[i + 1])
    for _, name in ipairs({'noticed', 'since', 'told'}) do alert[name] = alert[name] and past(whole(alert[name])) end
    alert.lapses = shortened(whole(alert.lapses), UNOPENED_LINGER)
    call('HSET', K.alerts, fields[i], cmsgpack.pack(alert))
  end
  rescore(K.notifications, now + DELIVERY_LEASE, MOST_NOTIFICATIONS, function() return now + DELIVERY_LEASE end)
end

-- Where the samples from before the step and those that it moves would overlap, the older go.
local function repair_samples()
  local entries, next_at = call('LRANGE', K.samples, -100, -1), math.huge
  call('DEL', K.samples)
  for i = #entries, 1, -1 do
    local stamp, figures = string.match(entries[i], '^(%d+)(\n.*)')
    local at = past(whole(stamp))
    if stamp and floor(at / 60000) < floor(next_at / 60000) then
      call('LPUSH', K.samples, format('%d', at) .. figures)
      next_at = at
    end
  end
end

-- A key that another tool has spoiled must not hold up the rest.
local function repair_start()
  for _, repair in ipairs({repair_leases, repair_roles, repair_settings, repair_pauses, repair_alerts, repair_samples}) do
    pcall(repair)
  end
  call('HDEL', K.clock, 'back_by')
  return '0'
end

local function repair_watches(cursor)
  local page = call('HSCAN', K.settings, cursor, 'COUNT', SLICE)
  for i = 1, #page[2], 2 do
    local kind = string.match(page[2][i], '^(%a+):')
    if (kind == 'watched' or kind == 'declared' or kind == 'closed') and whole(page[2][i + 1]) > now then
      call('HSET', K.settings, page[2][i], format('%d', past(whole(page[2][i + 1]))))
    end
  end
  return page[1]
end

local function repair_indexes()
  local function at_once() return now end
  local function with_expiry(ended, entry)
    call('ZADD', K.history, 'XX', 'INCR', format('%d', past(ended) - ended), entry)
    return past(ended)
  end
  local indexes = {
    [K.history_by_age .. 'bare'] = with_expiry, [K.history_by_age .. 'results'] = with_expiry,
    [K.batches] = past, [K.ended_batches] = past, [K.kept] = at_once, [K.locks] = at_once,
  }
  local cursor = '0'
  for key, score_of in pairs(indexes) do
    local ok, more = pcall(rescore, key, now, SLICE, score_of)
    if ok and more then cursor = '1' end
  end
  return cursor
end

-- A delay ends as long after it was set as it was meant to. Time that the clock gained counts as passed.
local function due_by(timer_base)
  local set_drift, set_due = string.match(timer_base or '', '^(%S+) (%d+)$')
  return set_due and format('%d', math.max(whole(set_due) + math.min(drift - signed(set_drift), 0), 0))
end

-- The direct call notes no drift. A job that was created in the future got its delay before the step.
local function repair_direct_delay(job, f)
  local was = call('ZSCORE', K.scheduled .. job.queue, job.id)
  if not was then return end
  if not f.timer_base and (stamp_to_microseconds(f.created_at) or 0) / 1000 > now + 1 then
    f.timer_base = format('%d %d', drift + step_back, whole(was * 1000 + 0.5))
    call('HSET', job.key, 'timer_base', f.timer_base)
  end
  local due = due_by(f.timer_base)
  if due then
    call('ZADD', K.scheduled .. job.queue, format('%.3f', due / 1000), job.id)
    call('HSET', K.clock, 'moved_timers', '1')
  end
end

local function repair_timer(job, f)
  if f.direct and not job.phase then return repair_direct_delay(job, f) end
  local was = f.timer and call('ZSCORE', K.due, f.timer) or job.phase == 'after' and f.not_before
  local due = was and due_by(f.timer_base)
  if not due or due == was then return end
  if job.phase == 'after' then
    f.not_before = due
    call('HSET', job.key, 'not_before', due)
  else
    call('ZADD', K.due, 'XX', due, f.timer)
    call('ZADD', K.scheduled .. job.queue, 'XX', format('%.3f', due / 1000), job.id)
  end
  for _, name in ipairs({'since', 'scheduled_for'}) do
    if f[name] == was then call('HSET', job.key, name, due) end
  end
  call('HSET', K.clock, 'moved_timers', '1')
end

local function repair_score(key, id)
  local stamp = whole(call('ZSCORE', key, id))
  if stamp > now then call('ZADD', key, format('%d', past(stamp)), id) end
  return stamp > now and past(stamp)
end

local function repair_job(id)
  local job, f = load(id), {}
  if not job or job.phase == 'finished' or job.phase == 'canceled' then return end
  for i, value in ipairs(call('HMGET', job.key, unpack(JOB_FIELDS))) do f[JOB_FIELDS[i]] = value end
  -- The age of a job that has yet to fall due starts when it does.
  local starts_later = job.phase == 'delayed' and f.since == call('ZSCORE', K.due, f.timer or '')
  for _, name in ipairs({'ready', 'head_since', 'unknown_since', 'declared_at', not starts_later and 'since' or nil}) do
    if whole(f[name]) > now then call('HSET', job.key, name, format('%d', past(whole(f[name])))) end
  end
  repair_timer(job, f)
  if STATUS[job.phase] == 'deferred' then repair_score(K.deferred .. job.queue, id) end
  local died = job.phase == 'dead' and repair_score(K.dead .. job.queue .. '\n' .. job.task .. '\n' .. (f.error or ''), id)
  if died then call('ZADD', K.failed .. job.queue, 'XX', format('%.3f', DEAD_LETTER_OFFSET + died / 1000), id) end

  -- Only a scheduler can work out a schedule's next tick. One that ran in format 1 has no record of which did.
  local tick = (f.fired or f.cron and not f.last_job) and call('ZSCORE', K.schedules, id)
  if tick and tonumber(tick) > now / 1000 then
    call('HSET', job.key, 'rewound', tick)
    call('ZADD', K.schedules, format('%d', now / 1000), id)
  end
end

local function reopen(limiter)
  if call('EXISTS', K.waiters .. limiter) == 1 then set_timer('@' .. limiter, now) end
end

local function repair_pace(limiter)
  if whole(call('GET', K.pace .. limiter)) > now + LONGEST_PACE then call('DEL', K.pace .. limiter) end
  reopen(limiter)
end

-- A rate's log may be long. K.clock then says how many of its latest starts are done, and the page is repeated.
local starts_left, marks = MOST_STARTS, {}
local function repair_starts(limiter)
  local key, mark = K.starts .. limiter, 'starts:' .. limiter
  local repaired = whole(call('HGET', K.clock, mark))
  local count = math.min(call('LLEN', key) - repaired, starts_left)
  marks[#marks + 1] = mark
  if count <= 0 then return end
  for i, stamp in ipairs(call('LRANGE', key, 0 - repaired - count, -1 - repaired)) do
    if whole(stamp) > now then call('LSET', key, i - 1 - repaired - count, format('%d', past(whole(stamp)))) end
  end
  call('HSET', K.clock, mark, repaired + count)
  starts_left = starts_left - count
  reopen(limiter)
end

local function repair_readers(id)
  rescore(K.readers .. id, now + READER, SLICE, function() return now + READER end)
end

local function repair_keys(cursor)
  local repairs = {
    [K.job] = repair_job, [K.waiters] = reopen, [K.pace] = repair_pace, [K.starts] = repair_starts,
    [K.readers] = repair_readers,
  }
  local page = call('SCAN', cursor, 'MATCH', string.gsub(P, '%p', '\\%0') .. '*', 'COUNT', SLICE)
  for _, key in ipairs(page[2]) do
    for start, repair in pairs(repairs) do
      if string.sub(key, 1, #start) == start then pcall(repair, string.sub(key, #start + 1)) end
    end
  end
  if starts_left == 0 then return cursor, true end
  if marks[1] then call('HDEL', K.clock, unpack(marks)) end
  return page[1]
end

local PARTS = {
  start = {repair_start, 'watches'}, watches = {repair_watches, 'keys'}, keys = {repair_keys, 'indexes'},
  indexes = {repair_indexes},
}
local name, cursor = string.match(state[1], '^(%a+) ?(%d*)$')
local part = PARTS[name or '']
local ok, next_cursor, again = pcall(part and part[1] or error, cursor ~= '' and cursor or '0')
local next_state = ok and (again or next_cursor ~= '0') and name .. ' ' .. next_cursor or part and part[2]
if next_state then call('HSET', K.clock, 'repair', next_state) else call('HDEL', K.clock, 'repair') end
return done(next_state and 1 or 0)
