-- Putting a job in a ready list for a worker to adopt.
-- include jobs/_record

local function push_rq_job(queue, id, at_front)
  batch(at_front and 'LPUSH' or 'RPUSH', K.queue .. queue, id)
  if at_front then look_at_end(queue, '-1') end
  call(at_front and 'HSETNX' or 'HSET', K.settings, 'last_stranger:' .. queue, id)
  local list = list_ends[queue] or {}
  list[at_front and '0' or '-1'], list.rq_job = id, id
  list_ends[queue], ringing[queue] = list, true
end
