#!lua flags=allow-oom
-- An operator marks a step done, or forgets it so that it is done again.
-- ARGV: the job's id, the step, a token that makes a repeated call harmless, and a result to mark it done.
-- Returns 'done', 'missing', 'no step', or the status that rules it out.
-- include jobs/_job

local job, step = load(ARGV[1]), ARGV[2]
if not job then return 'missing' end
if call('HGET', job.key, 'operation') == ARGV[3] then return 'done' end
if job.phase == 'running' or job.phase == 'finished' or job.phase == 'canceled' then return STATUS[job.phase] end
if ARGV[4] then
  set_metadata(job)
  call('HSET', K.steps .. job.id, step, 'D' .. ARGV[4])
elseif call('HDEL', K.steps .. job.id, step) == 0 then
  return 'no step'
end
call('HSET', job.key, 'operation', ARGV[3])
return 'done'
