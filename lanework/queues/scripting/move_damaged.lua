#!lua flags=allow-oom
-- Moves aside those keys that hold the wrong type, for a command that is sent without a script.
-- ARGV: a command that reads the length of the type wanted, then the keys.
-- Keeps to the stored format.
-- include scripting/_base

for i = 2, #ARGV do call(ARGV[1], ARGV[i]) end
return 1
