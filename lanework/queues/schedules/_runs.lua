-- A schedule's last runs, which outlast their jobs. Its field `runs` is msgpack of {{job's id, tick, ending}, ...},
-- newest first, where the ending is '' until the job has finished, died or been canceled.
-- Invariant: each of those jobs has the field `tick_of`, which is the schedule's id.
-- include jobs/_job

local function add_schedule_run(entry, job_id, tick)
  local KEPT, runs = 10, unpacked(call('HGET', entry.key, 'runs')) or {}
  call('HSET', entry.key, 'runs', cmsgpack.pack({{job_id, tick, ''}, unpack(runs, 1, math.min(#runs, KEPT - 1))}))
end

local function end_schedule_run(job, schedule_id)
  if send_about(schedule_id, 'run ended', job.id, job.phase) then return end
  local key = K.job .. schedule_id
  local packed = try('HGET', key, 'runs')
  local runs = type(packed) == 'string' and unpacked(packed) or {}
  for _, run in ipairs(runs) do
    if type(run) == 'table' and run[1] == job.id then
      run[3] = job.phase
      return call('HSET', key, 'runs', cmsgpack.pack(runs))
    end
  end
end
