-- Acts on jobs that the first shard hands over: the ticks of schedules, and imported jobs that have a lane.
-- Invariant: the sender has accepted the job, so it is never dropped here, unless it is a duplicate.
-- include claims/_endings

-- `fields` are further fields for its hash.
local function on_job(_, id, queue, task, data, lane, options, fields)
  producer_kind = 'promised'
  local admitted = admit_new(id, queue, task, data, lane, options)
  if not admitted then -- Its key has gone to another call since the sender looked.
    options.idempotency_key, options.delay = nil, 1000
    admit_new(id, queue, task, data, '', options)
    flush()
    local job = load(id)
    unschedule(job)
    set_metadata(job, 'lane', lane)
    job.lane = lane
    dead_letter(job, {'IdempotencyConflict', 'Another call took its idempotency key. A retry runs it with none.', ''})
  end
  if fields[1] and (admitted or id) == id then set_metadata(load(id), unpack(fields)) end
end

local function on_run_ended(_, schedule_id, id, phase)
  end_schedule_run({id = id, phase = phase}, schedule_id)
end
