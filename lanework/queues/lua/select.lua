#!lua flags=no-writes
-- One page of the jobs that an operator's action would apply to. With no ARGV, returns the time instead.
-- ARGV: the action, the queue to read ('cancel' reads every job), the cursor, msgpack of {queues, tasks, errors}.
-- Returns {the next cursor, jobs looked at, rows}, where a row is
-- {id, phase, lane, created_at, started_at, ended_at, queue, task, error}.
-- include job

if #ARGV == 0 then return timestamp() end
local action, queue, cursor = ARGV[1], ARGV[2], ARGV[3]
local queues, tasks, errors = unpack(cmsgpack.unpack(ARGV[4]))
local PAGE = 500

local function among(wanted, value, other_spelling)
  for _, each in ipairs(wanted) do
    if each == value or each == other_spelling then return true end
  end
  return #wanted == 0
end

local function applies(job)
  if action == 'wake' then return job.phase == 'backoff' end
  if action ~= 'cancel' then return job.phase == 'dead' end
  if job.phase then return job.phase ~= 'finished' and job.phase ~= 'canceled' and job.phase ~= 'dead' end
  -- From stock RQ, and not adopted yet. rq-scheduler's entries look the same, but they are schedules.
  local waits = job.status == 'queued' or job.status == 'scheduled' or job.status == 'deferred'
  return waits and not call('ZSCORE', K.schedules, job.id)
end

local page, ids = nil, {}
if action == 'cancel' then
  page = call('SCAN', cursor, 'MATCH', string.gsub(K.job, '%p', '\\%0') .. '*', 'COUNT', PAGE)
  for i, key in ipairs(page[2]) do ids[i] = string.sub(key, #(K.job) + 1) end
else
  page = call('ZSCAN', action == 'wake' and K.scheduled .. queue or K.failed .. queue, cursor, 'COUNT', PAGE)
  for i = 1, #page[2], 2 do ids[#ids + 1] = page[2][i] end
end

local rows = {}
for _, id in ipairs(ids) do
  local job = load(id)
  if job and applies(job) and among(queues, job.queue) and among(tasks, job.task) then
    local f = call('HMGET', job.key, 'error', 'created_at', 'started_at', 'ended_at')
    if among(errors, f[1], f[1] and string.match(f[1], '[^.]*$')) then
      rows[#rows + 1] = {id, job.phase or '', job.lane or '', f[2] or '', f[3] or '', f[4] or '',
        job.queue, job.task, f[1] or ''}
    end
  end
end
return {page[1], #ids, rows}
