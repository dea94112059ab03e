#!lua flags=allow-oom
-- Reads what a job on any shard must know to join a batch, and sets places aside for so many jobs.
-- Input: ARGV is the batch's id, and the number of jobs.
-- Output: {state, 1 if it keeps results, 1 if it has a failure handler, the first of those places, its callback's
--   reference, its callback's task}, or nil if there is no such batch.
-- Errors: none.
-- include scripting/_base

local key, jobs = K.batch .. ARGV[1], tonumber(ARGV[2])
local f = call('HMGET', key, 'state', 'keep_results', 'on_failure', 'callback', 'callback_task')
if not f[1] then return nil end
local place = f[2] and jobs > 0 and add(key, 'places', jobs) - jobs or 0
return {f[1], f[2] and 1 or 0, f[3] and 1 or 0, place, f[4], f[5]}
