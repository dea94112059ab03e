-- The lists of dead letters.
-- Invariant: a dead letter is in K.failed of its queue, and in K.dead of its cause, which is in K.causes.
-- include lanes/_held_lanes

-- RQ's tools drop registry entries whose score has passed, so those that must stay lie far ahead.
local NEVER = 1e10

-- Dead letters are grouped by their cause: the queue, the task and the error's class.
local function cause_of(job)
  return job.queue .. '\n' .. job.task .. '\n' .. (get_metadata(job, 'error') or '')
end

local function list_dead_letter(job, at)
  buffer('ZADD', K.failed .. job.queue, format('%.3f', NEVER + at / 1000), job.id)
  call('ZADD', K.dead .. cause_of(job), format('%d', at), job.id)
  call('SADD', K.causes, cause_of(job))
end

local function unlist_dead_letter(job)
  local cause = cause_of(job)
  buffer('ZREM', K.failed .. job.queue, job.id)
  call('ZREM', K.dead .. cause, job.id)
  if call('EXISTS', K.dead .. cause) == 0 then call('SREM', K.causes, cause) end
  if not get_metadata(job, 'stock') then call('DEL', K.results .. job.id) end
  if heads_lane(job) then release_hold(job.lane) end
end
