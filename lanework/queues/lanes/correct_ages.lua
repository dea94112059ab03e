#!lua flags=allow-oom
-- Writes the true times of some jobs that are behind waiting ones, so that they do not hide a job that is late.
-- Input: ARGV[1] is the queue.
-- Output: 1.
-- Errors: none.
-- include lanes/_follower_ages

local key, corrected = K.deferred .. ARGV[1], {}
earliest_deferred(ARGV[1], 500, function(id, at) corrected[id] = at end)
for id, at in pairs(corrected) do buffer('ZADD', key, format('%d', at), id) end
return done(1)
