#!lua flags=allow-oom
-- Moves those keys that hold the wrong type under K.damaged, for a command that is sent without a script.
-- Input: ARGV = a command that reads the length of the type wanted, such as LLEN; then the keys.
-- Output: 1.
-- Errors: none.
-- format: keep
-- include scripting/_base

for i = 2, #ARGV do call(ARGV[1], ARGV[i]) end
return 1
