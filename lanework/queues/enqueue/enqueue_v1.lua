#!lua
-- The direct call, version 1: stores a job for a worker to import. A call that works keeps working.
-- Input: KEYS[1] is the key prefix. ARGV is a new id, and a JSON object that docs/guide/other-services.md describes.
--   The JSON is stored as it came, since Lua would round its numbers.
-- Output: the id.
-- Errors: INVALID, TOOLARGE, UNKNOWNTASK, SHARDED, CLOSED, STOCKWORKER, FULL, NEWERFORMAT or OOM, and then nothing
--   was stored.
-- shards: any
-- include enqueue/_queue_checks
-- include imports/_rq_hashes
-- include imports/_rq_ready

local MOST_BYTES, MOST_NAME, LONGEST_DELAY, LONGEST_TIME = 1024 * 1024, 512, 1e10, 3.15e9
local KINDS = {
  task = 'string', args = 'table', kwargs = 'table', delay = 'number', queue = 'string', lane = 'string',
  idempotency_key = 'string', subject = 'string', correlation_id = 'string', tenant = 'string',
  expires = 'number', timeout = 'number', headers = 'table', priority = 'number',
}

local function refuse(code, message) return redis.error_reply(code .. ' ' .. message) end

local id, json = ARGV[1], ARGV[2]
if #ARGV ~= 2 then return refuse('INVALID', 'Pass the key prefix as the one key, then an id and a JSON object.') end
if #id > 128 or not is_job_id(id) then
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
for _, name in ipairs({'expires', 'timeout'}) do
  if request[name] and not (request[name] > 0 and request[name] < LONGEST_TIME) then
    return refuse('INVALID', 'The field ' .. name .. ' must be over 0 seconds, and under 100 years.')
  end
end
if request.expires and request.expires <= delay then
  return refuse('INVALID', 'The job would expire before its delay lets it start.')
end
if request.priority and not (math.abs(request.priority) <= HIGHEST_PRIORITY and request.priority % 1 == 0) then
  return refuse('INVALID', 'The priority must be a whole number from -100 to 100.')
end
for name, value in pairs(request.headers or {}) do
  if type(name) ~= 'string' or name == '' or #name > MOST_NAME or type(value) ~= 'string' then
    return refuse('INVALID', 'The field headers must be an object of strings, with names of 1 to 512 bytes.')
  end
end
if request.queue and not string.find(request.queue, '^[A-Za-z0-9_][A-Za-z0-9_.:-]*$') then
  return refuse('INVALID', 'The queue may hold only letters, digits, _ - . and :.')
end

local job, digest = {id = id, key = K.job .. id}, redis.sha1hex(json)
if call('EXISTS', job.key) == 1 then
  if redis.pcall('HGET', job.key, 'direct') == digest then return id end -- The reply to an earlier try was lost.
  return refuse('INVALID', 'Another job has this id.')
end
local tasks_queue, order =
  unpack(call('HMGET', K.settings, 'queue_of:' .. request.task, 'order_of:' .. request.task))
if not tasks_queue then
  return refuse('UNKNOWNTASK', 'No worker has published this task. Check the name, or start its worker once.')
end
if order == 'debounced' and (request.idempotency_key or request.expires or delay > 0) then
  return refuse('INVALID', 'The task is debounced, so it takes no idempotency_key, expires or delay.')
end
if stored[4] and delay == 0 and (request.lane or order == 'in lane' or order == 'debounced') then
  return refuse('SHARDED', 'The app has shards, so a job with a lane or a debounce must come by the HTTP API.')
end
local queue = request.queue or tasks_queue
job.queue = queue

local refusal, detail = check_queue(job, delay == 0)
if refusal == 'closed' then return refuse('CLOSED', 'Queue ' .. queue .. ' is closed to new jobs.') end
if refusal == 'full' then return refuse('FULL', 'Queue ' .. queue .. ' is at its max_waiting of ' .. detail .. '.') end
if refusal then return refuse('STOCKWORKER', 'A stock RQ worker serves queue ' .. queue .. '.') end

if queue ~= tasks_queue then call('SADD', K.routes, queue .. '\n' .. request.task) end
-- Importing goes along the ready list. A job that is to pass a backlog there is imported from beside it instead,
-- unless its place in the list says when it came.
local BACKLOG, list = 100, K.queue .. queue
local may_pass = (order == 'in turn' or order == '' and (request.tenant or request.priority)) and not request.lane
local is_beside = may_pass and delay == 0 and call('LLEN', list) >= BACKLOG
  and try('HEXISTS', K.job .. call('LINDEX', list, 0), 'phase') == 1
local fields = {
  'data', json, 'direct', digest, 'origin', queue, 'task', request.task, 'created_at', timestamp(),
  'description', shown_by_rq(request.task),
}
if is_beside then
  defer_for_import(queue, id)
  call('HSET', job.key, 'status', 'deferred', 'enqueued_at', timestamp(), unpack(fields))
else
  store_for_import(job, delay, unpack(fields))
end
return done(id)
