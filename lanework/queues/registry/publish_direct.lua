#!lua flags=allow-oom
-- Stores what scripts must know of each task, and the direct call's script.
-- Input: ARGV[1] = msgpack of {field of K.settings = its value}.
-- Output: 1.
-- Errors: none.
-- include scripting/_base

for name, value in pairs(cmsgpack.unpack(ARGV[1])) do buffer('HSET', K.settings, name, value) end
return done(1)
