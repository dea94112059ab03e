-- Enqueues the `on_failure` tasks of a job that has died, and of its batches. Each is named by JSON of
-- {task, queue, priority, is_default}: 'on_failure:<task>' in K.settings, or `on_failure` in a batch's hash.
-- A handler's field `failure` has a copy of what it is told, as the dead letter may be discarded before it runs.
-- That is msgpack of {id, task, payload, error class, message, {name of a step = its result}}.
-- Invariants:
--   A job's own handler is enqueued once, and so is a batch's. No check of a queue or of memory can refuse either.
--   A handler's own death goes to no handler that its task has only by the app's defaults.
--   A dead letter that has a handler has the field `handled`, and only a forced retry runs it again.
--   `handlers_due` is there from the job's death until they are enqueued, so that the sweep can complete that.
-- include enqueue/_admission

local function handler_in(key, field)
  local ok, handler = pcall(cjson.decode, call('HGET', key, field) or '')
  return ok and type(handler) == 'table' and type(handler.task) == 'string' and type(handler.queue) == 'string'
    and handler
end

-- Each has the `key` of the hash that will name its job. A job that was refused at its import was never accepted.
local function handlers_of(job)
  if get_metadata(job, 'refused') then return {} end
  local handlers, own = {}, handler_in(K.settings, 'on_failure:' .. job.task)
  if own and not (own.is_default and call('HEXISTS', job.key, 'failure') == 1) then
    handlers[1], own.key = own, job.key
  end
  local batch_ids = words(get_metadata(job, 'batches'))
  if get_metadata(job, 'reads') == 'batch' then
    batch_ids[#batch_ids + 1] = get_metadata(job, 'callback_of') or get_metadata(job, 'batch') or nil
  end
  for _, id in ipairs(batch_ids) do
    local _, _, flags = split_reference(id)
    local handler = flags and string.find(flags, 'f') and {is_elsewhere = true}
      or handler_in(K.batch .. id, 'on_failure')
    if handler then handler.key, handler.batch, handlers[#handlers + 1] = K.batch .. id, id, handler end
  end
  return handlers
end

local function pack_failure(job)
  local data, error_name, message = unpack(call('HMGET', job.key, 'data', 'error', 'message'))
  local steps, results = call('HGETALL', K.steps .. job.id), {}
  for i = 1, #steps, 2 do
    if string.sub(steps[i + 1], 1, 1) == 'D' then results[steps[i]] = string.sub(steps[i + 1], 2) end
  end
  return cmsgpack.pack({job.id, job.task, data or '', error_name or '', message or '', results})
end

-- It sorts by time, as the ids of producers do. It ends as the dead letter's does, and so names the same shard.
local function handler_id(handler, dead)
  local random = string.sub(redis.sha1hex(handler.key .. timestamp()), 1, 9)
  return format('%014x', now * 15625) .. random .. (string.match(dead.id, '%x%x%x$') or '000')
end

-- All that a handler needs of a dead letter.
local function describe_death(dead)
  local options = {format = 2, turn = string.match(dead.subqueue or '', ' (.+)')}
  for _, name in ipairs({'subject', 'correlation_id', 'tenant', 'trace', 'headers'}) do
    options[name] = get_metadata(dead, name) or nil
  end
  return {options = options, failure = pack_failure(dead), outputs = words(get_metadata(dead, 'outputs'))}
end

local function enqueue_handler(death, handler, id)
  local options = death.options
  options.priority = handler.priority
  local job = {id = id, key = K.job .. id, queue = handler.queue, task = handler.task, subqueue = subqueue_for(options)}
  -- msgpack of [task, {'failure': true}, [], {}]. cmsgpack cannot write an empty map.
  local data, failure = '\148' .. cmsgpack.pack(job.task) .. '\129\167failure\195\144\128', death.failure
  call('SADD', K.queues, K.queue .. job.queue)
  accept(job, options, 'origin', job.queue, 'task', job.task, 'data', data, 'created_at', timestamp(),
    'since', now_text, 'failure', failure, 'description', shown_by_rq(job.task))
  increase(job, 'extra_bytes', #failure)
  if handler.batch then set_metadata(job, 'batch', handler.batch) end
  add_dependent(job, death.outputs) -- They have finished, and it reads their results.
end

local function enqueue_handlers(job, handlers)
  for _, handler in ipairs(handlers) do
    local id = call('HGET', handler.key, 'handler')
    if not id then
      id = handler_id(handler, job)
      if handler.is_elsewhere then
        send_about(handler.batch, 'died', job.id, id, describe_death(job))
      else
        enqueue_handler(describe_death(job), handler, id)
        call('HSET', handler.key, 'handler', id)
      end
    end
    call('HSETNX', job.key, 'handled', id)
  end
  call('HDEL', job.key, 'handlers_due')
end
