#!lua flags=allow-oom
-- Removes a job that another shard has imported.
-- Input: ARGV[1] is its id.
-- Output: 1.
-- Errors: none.
-- include claims/_endings

local job = load(ARGV[1])
if not job then return 1 end

local key, debounce = unpack(call('HMGET', job.key, 'idempotency_key', 'debounce'))
if key then free_key(key_digest(job.task, key), job.id) end
if debounce then free_debounce_key(job, debounce) end
if job.phase == 'dead' then unlist_dead_letter(job) else unschedule(job) end
if job.lane and heads_lane(job) then save_lane(job.lane, false) end
buffer('ZREM', K.expiring, job.id)
forget_related(job.id, job.lane, true)
call('UNLINK', job.key, K.readers .. job.id)
tally('accepted\n' .. job.queue .. '\n' .. job.task, -1)
return done(1)
