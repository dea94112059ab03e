#!lua flags=no-writes
-- Reads one page of the jobs that an operator's action would apply to.
-- Input: ARGV[1] = msgpack of {statuses, queues, tasks, errors}. A job must match one of each list that is not empty.
--   The rest of ARGV says where to look:
--     'SCAN', a cursor          every job, apart from those in rq-scheduler's store
--     'ZSCAN', a cursor, a key  the jobs in a registry
--     'IDS', the ids
-- Output: {the next cursor, jobs read, the time, rows}. A row is
--   {id, phase, lane, queue, task, error, created_at, started_at, ended_at, since, when it first died}.
--   A job that awaits import may have no task yet. It matches any, and the caller reads its payload.
-- Errors: none.
-- include jobs/_job

local statuses, queues, tasks, errors = unpack(cmsgpack.unpack(ARGV[1]))
local source, PAGE = ARGV[2], 500

local function among(wanted, value, other_spelling)
  for _, each in ipairs(wanted) do
    if each == value or each == other_spelling then return true end
  end
  return #wanted == 0
end

local function matches(job)
  if not among(statuses, STATUS[job.phase] or job.status, job.phase) then return false end
  if not among(queues, job.queue) then return false end
  if job.phase then return among(tasks, job.task) end
  if job.status == 'started' and string.find(job.key, K.current_job, 1, true) == 1 then return false end
  return (job.task == '' or among(tasks, job.task)) and not (source == 'SCAN' and call('ZSCORE', K.schedules, job.id))
end

-- A job that was retried alone and died again must not lose its place among its lane's dead letters.
-- The time is a timestamp in an attempt of format 1, and microseconds in a later one.
local function first_death(job)
  for i = 0, 49 do
    local packed = redis.pcall('LINDEX', K.attempts .. job.id, i)
    local attempt = type(packed) == 'string' and unpacked(packed)
    if not attempt then return end
    if attempt[1] == 'dead' then
      return type(attempt[3]) == 'number' and attempt[3] or type(attempt[4]) == 'string' and attempt[4]
    end
  end
end

local cursor, ids = '0', {}
if source == 'IDS' then
  ids = {unpack(ARGV, 3)}
elseif source == 'SCAN' then
  local page = call('SCAN', ARGV[3], 'MATCH', string.gsub(K.job, '%p', '\\%0') .. '*', 'COUNT', PAGE)
  cursor = page[1]
  for i, key in ipairs(page[2]) do ids[i] = string.sub(key, #(K.job) + 1) end
elseif call('TYPE', ARGV[4]).ok == 'zset' then
  local page = call('ZSCAN', ARGV[4], ARGV[3], 'COUNT', PAGE)
  local has_tokens = string.find(ARGV[4], K.wip, 1, true) == 1
  cursor = page[1]
  for i = 1, #page[2], 2 do ids[#ids + 1] = has_tokens and string.match(page[2][i], '^[^:]*') or page[2][i] end
end

local rows = {}
for _, id in ipairs(ids) do
  local job = load(id)
  if job and matches(job) then
    local f = call('HMGET', job.key, 'error', 'created_at', 'started_at', 'ended_at', 'since', 'operation')
    if among(errors, f[1], f[1] and string.match(f[1], '[^.]*$')) then
      local died = job.phase == 'dead' and job.lane and f[6] and first_death(job) or f[4]
      rows[#rows + 1] = {id, job.phase or false, job.lane, job.queue, job.task, f[1], f[2], f[3], f[4], f[5], died}
    end
  end
end
return {cursor, #ids, timestamp(), rows}
