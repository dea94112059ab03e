#!lua flags=allow-oom
-- For an operator: marks a step done, or forgets it so that it is done again. A job that waits for it wakes.
-- Input: ARGV is the job's id, the step's name, a token that makes a repeated call harmless, who acts or '', and,
--   to mark the step done, its result.
-- Output: 'done', 'missing' (there is no such job), 'no step', or the status that rules the change out.
-- Errors: none.
-- include workflows/_waits
-- include jobs/_actions

local job, step, who, result = load(ARGV[1]), ARGV[2], ARGV[4], ARGV[5]
if not job then return 'missing' end
if call('HGET', job.key, 'operation') == ARGV[3] then return 'done' end
if job.phase == 'running' or has_ended(job) then return STATUS[job.phase] end
local was_pending = end_wait(job, step, result and 'D' .. result)
if result then
  set_metadata(job)
  call('HSET', K.steps .. job.id, step, 'D' .. result)
elseif not was_pending and call('HDEL', K.steps .. job.id, step) == 0 then
  return 'no step'
end
record_action(job, result and 'step done' or 'redo step', who, step)
call('HSET', job.key, 'operation', ARGV[3])
return done('done')
