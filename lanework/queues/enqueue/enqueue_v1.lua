#!lua
-- Lanework's direct call, version 1: see docs/guide/other-services.md. What it takes and returns never changes.
-- KEYS[1]: the key prefix. ARGV: a new id, and a JSON object. Returns the id, or an error with a code.
-- The JSON is stored as it came, since Lua would round its numbers. A worker adopts the job.
-- include imports/_rq_hashes
-- include history/_memory

local MOST_BYTES, MOST_NAME, LONGEST_DELAY = 1024 * 1024, 512, 1e10
local KINDS = {
  task = 'string', args = 'table', kwargs = 'table', delay = 'number', queue = 'string', lane = 'string',
  idempotency_key = 'string', subject = 'string', correlation_id = 'string', tenant = 'string',
}

local function refuse(code, message) return redis.error_reply(code .. ' ' .. message) end

local id, json = ARGV[1], ARGV[2]
if #ARGV ~= 2 then return refuse('INVALID', 'Pass the key prefix as the one key, then an id and a JSON object.') end
if #id > 128 or not string.find(id, '^[A-Za-z0-9_-]+$') then
  return refuse('INVALID', 'The id must be 1 to 128 letters, digits, _ or -.')
end
if #json > MOST_BYTES then return refuse('TOOLARGE', 'The JSON is larger than the limit of 1 MiB.') end
local parsed, request = pcall(cjson.decode, json)
if not parsed or type(request) ~= 'table' or type(request.task) ~= 'string' then
  return refuse('INVALID', 'The job must be a JSON object with a "task".')
end
for name, value in pairs(request) do
  if not KINDS[name] then
    return refuse('INVALID', 'There is no field ' .. string.gsub(string.sub(name, 1, 40), '[^%w_]', '?') .. '.')
  elseif value == cjson.null then
    request[name] = nil
  elseif type(value) ~= KINDS[name] then
    return refuse('INVALID', 'The field ' .. name .. ' has the wrong type.')
  elseif type(value) == 'string' and (value == '' or #value > MOST_NAME) then
    return refuse('INVALID', 'The field ' .. name .. ' must hold 1 to 512 bytes.')
  end
end
if type(next(request.args or {})) == 'string' or type(next(request.kwargs or {})) == 'number' then
  return refuse('INVALID', 'The field args must be an array, and kwargs an object.')
end
local delay = request.delay or 0
if not (delay >= 0 and delay < LONGEST_DELAY) then return refuse('INVALID', 'The delay must be 0 or more seconds.') end
if request.queue and not string.find(request.queue, '^[A-Za-z0-9_][A-Za-z0-9_.:-]*$') then
  return refuse('INVALID', 'The queue may hold only letters, digits, _ - . and :.')
end

local key, digest = K.job .. id, redis.sha1hex(json)
if call('EXISTS', key) == 1 then
  if redis.pcall('HGET', key, 'direct') == digest then return id end -- the reply to an earlier try was lost
  return refuse('INVALID', 'Another job has this id.')
end
local usual = call('HGET', K.settings, 'queue_of:' .. request.task)
if not usual then
  return refuse('UNKNOWNTASK', 'No worker has published this task. Check the name, or start its worker once.')
end
local queue = request.queue or usual
local admission = call('HMGET', K.settings, 'closed:' .. queue, 'max_waiting:' .. queue)
if admission[1] then return refuse('CLOSED', 'Queue ' .. queue .. ' is closed to new jobs.') end
if stock_worker(queue) then return refuse('STOCKWORKER', 'A stock RQ worker serves queue ' .. queue .. '.') end
if admission[2] and delay == 0 then
  local waiting = call('LLEN', K.queue .. queue) + call('ZCOUNT', K.deferred .. queue, '-inf', '(inf')
  if waiting - whole(call('HGET', K.blocked, queue)) >= whole(admission[2]) then
    return refuse('FULL', 'Queue ' .. queue .. ' is at its max_waiting of ' .. admission[2] .. '.')
  end
end

require_memory()

-- The hash comes last. A repeated call takes it to mean that the job is in its queue.
local fields = {'data', json, 'direct', digest, 'origin', queue, 'task', request.task, 'created_at', timestamp()}
if queue ~= usual then call('SADD', K.routes, queue .. '\n' .. request.task) end
if delay > 0 then
  call('SADD', K.queues, K.queue .. queue)
  call('ZADD', K.scheduled .. queue, format('%.3f', now / 1000 + delay), id)
  call('HSET', key, 'status', 'scheduled', unpack(fields))
else
  offer(key, id, queue, unpack(fields))
end
return done(id)
