#!lua flags=no-writes
-- One page of all jobs, for those that have not ended and yet are in no list.
-- ARGV: the cursor. Returns {the next cursor, jobs looked at, {{id, queue, phase}, ...}}.
-- include lanes

local LONGEST_LIST = 1000

-- Whether the id is in a list, or nil where the list is too long to search. The counts show that case.
local function in_list(key, id)
  if call('LLEN', key) <= LONGEST_LIST then return call('LPOS', key, id) and true end
end

local running = {}
local function is_running(job)
  if not running[job.queue] then
    running[job.queue] = {}
    for _, entry in ipairs(call('ZRANGE', K.wip .. job.queue, 0, -1)) do
      running[job.queue][string.match(entry, '^[^:]*')] = true
    end
  end
  return running[job.queue][job.id]
end

local function is_in_lane(job)
  local record = job.lane and lane_record(job.lane)
  if not record then return false end
  if string.find(' ' .. record .. ' ', ' ' .. job.id .. ' ', 1, true) then return true end
  return in_list(K.overflow .. job.lane, job.id) ~= false
end

local function is_listed(job)
  local phase, status = job.phase, STATUS[job.phase]
  if phase == 'ready' then return in_list(K.queue .. job.queue, job.id) ~= false end
  if phase == 'running' then return is_running(job) end
  if phase == 'dead' then return call('ZSCORE', K.failed .. job.queue, job.id) end
  if status == 'scheduled' then
    return call('ZSCORE', K.scheduled .. job.queue, job.id)
      and call('ZSCORE', K.due, call('HGET', job.key, 'timer') or '')
  end
  if status ~= 'deferred' then return true end
  if not call('ZSCORE', K.deferred .. job.queue, job.id) then return false end
  if phase == 'lane' then return is_in_lane(job) end
  return phase ~= 'parked' or in_list(K.parked .. (call('HGET', job.key, 'group') or ''), job.id) ~= false
end

local page = call('SCAN', ARGV[1], 'MATCH', string.gsub(K.job, '%p', '\\%0') .. '*', 'COUNT', 250)
local rows = {}
for _, key in ipairs(page[2]) do
  local job = load(string.sub(key, #(K.job) + 1))
  if job and job.phase and not is_listed(job) then rows[#rows + 1] = {job.id, job.queue, job.phase} end
end
return {page[1], #page[2], rows}
