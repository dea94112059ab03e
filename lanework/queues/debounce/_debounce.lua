-- What a call with a debounce key does to the job that has the key (debounce/_keys.lua):
--   one that has never started       takes the call's arguments, and falls due later if it has not yet
--   one that is backing off or dead  is replaced by a new job
--   any other                        keeps its arguments, and a new job waits for its run
-- Invariants:
--   A job's arguments never change once it has started, since its steps and their keys stand for those arguments.
--   No two jobs with one key run at once.
--   A job that replaces the head of a lane is the new head, and waits out its delay there in phase 'backoff'.
-- include debounce/_keys
-- include batches/_batches
-- include jobs/_dead_letters

local REPLACEABLE = {backoff = true, delayed = true, dead = true}

-- For a job that is to cover a call in other batches than its own. To cancel either batch must not drop that call.
local function note_callers(job, batch_ids, other)
  local is_shared = other and get_metadata(other, 'shared')
  if is_shared or (get_metadata(other or job, 'batches') or '') ~= table.concat(batch_ids, ' ') then
    set_metadata(job, 'shared', '1')
  end
end

-- The earlier job gives up its place in its lane, and stays only for the handles, dependents and batches that know it.
local function replace_job(job, newer)
  local newer_id = newer.id
  note_callers(newer, newer.batch_ids or words(get_metadata(newer, 'batches')), job)
  if job.phase == 'dead' then
    unlist_dead_letter(job)
    move_in_batches(job, '/dead', '/pending')
    call('HDEL', job.key, 'ended_at', 'exc_info')
  else
    unschedule(job)
  end
  if heads_lane(job) then replace_head(job.lane, newer_id) end
  index(job, 'lane', job.lane)
  add_dependent(job, {newer_id})
  start_waiting(job, 'after', newer_id, 'replaced', '1', 'reason', 'replaced by a newer call, job ' .. newer_id)
  if get_metadata(job, 'watched') then wake_callers(job) end
end

-- For a job whose run has just ended unfinished. If a newer call waits for that run, it goes in this job's place.
local function give_way_to_newer_call(job)
  local digest = REPLACEABLE[job.phase] and get_metadata(job, 'debounce')
  local newer = digest and latest_with_key(digest)
  if not newer or newer.phase ~= 'after' or newer.id == job.id then return end
  call('ZREM', K.dependents .. job.id, newer.id)
  call('ZREM', K.readers .. job.id, newer.id)
  local keeps_lane, due = heads_lane(job), uint(call('HGET', newer.key, 'not_before'))
  replace_job(job, newer)
  if not keeps_lane then return release_dependent(newer, '') end
  undefer(newer)
  call('HDEL', newer.key, 'after', 'not_before')
  if due <= now then return make_ready(newer, false, 'since', now_text) end
  schedule(newer, 'backoff', due, 'since', format('%d', due))
end

-- `settings` is {key, delay, max_wait or 0}, with times in milliseconds.
local function debounced_until(settings, first_call)
  return math.min(now + settings[2], settings[3] > 0 and first_call + settings[3] or math.huge)
end

local function postpone(job, due)
  local due_text = format('%d', due)
  if job.phase == 'after' then
    call('HSET', job.key, 'not_before', due_text, 'scheduled_for', due_text)
  elseif job.phase == 'delayed' and due > now then
    unschedule(job)
    schedule(job, 'delayed', due, 'since', due_text, 'scheduled_for', due_text)
  else
    return
  end
  note_delay(job, due)
end

local function set_or_delete(job, name, value)
  if value then call('HSET', job.key, name, value) else call('HDEL', job.key, name) end
end

-- Gives a job that has never started the arguments and options of a newer call, which is the job `newer`.
local function update_call(job, newer, options)
  call('HSET', job.key, 'data', newer.data or call('HGET', newer.key, 'data'))
  if not newer.is_stored then call('HSET', job.key, 'last_call', now_text) end
  for _, name in ipairs({'subject', 'correlation_id', 'tenant', 'trace', 'headers', 'run_timeout'}) do
    local old, new = call('HGET', job.key, name), options[name] or false
    if new ~= old then set_or_delete(job, name, new) end
    if new ~= old and (name == 'subject' or name == 'correlation_id') then
      if old then buffer('ZREM', K.search, search_entry(name, old, job.id)) end
      index(job, name, new)
    end
  end
  -- A job that is already in a sub-queue's list or group keeps its place there.
  if job.phase ~= 'ready' and job.phase ~= 'parked' then set_or_delete(job, 'subqueue', newer.subqueue) end
  postpone(job, debounced_until(options.debounce, math.min(uint(call('HGET', job.key, 'first_call')), now)))
end

-- A call that was imported late may have been made before the last one that came straight to this job.
local function is_outdated(imported, latest)
  local last_call = uint(call('HGET', latest.key, 'last_call'))
  return imported.is_stored and uint(imported.since) < last_call and last_call <= now
end

-- Returns the job that is to stand for this call, if there is one. Otherwise the call is to be a new job, whose
-- options this completes, and which `replaces` any that it must.
local function find_debounced(job, options)
  job.debounce = key_digest(job.task, (job.lane or '') .. '\n' .. options.debounce[1])
  local latest = latest_with_key(job.debounce)
  if latest and (call('HEXISTS', latest.key, 'started_at') == 0 or is_outdated(job, latest)) then return latest end
  if latest and REPLACEABLE[latest.phase] then job.replaces = latest elseif latest then options.after = {latest.id} end
  local delay = debounced_until(options.debounce, now) - now
  options.delay = delay > 0 and delay or nil
end
