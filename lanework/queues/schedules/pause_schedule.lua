#!lua flags=allow-oom
-- Pauses or resumes a schedule. A paused one goes from tick to tick, and enqueues nothing.
-- Input: ARGV is the schedule's id, and 'pause' or 'resume'.
-- Output: 1, or 0 if there is no such schedule.
-- Errors: none.
-- include scripting/_base

local key = K.job .. ARGV[1]
if not call('ZSCORE', K.schedules, ARGV[1]) or call('EXISTS', key) == 0 then return 0 end
if ARGV[2] == 'pause' then call('HSETNX', key, 'paused', now_text) else call('HDEL', key, 'paused') end
return 1
