#!lua flags=allow-oom
-- For a batch that is opened again: its callback stands for the one that was given this time.
-- Input: ARGV is the callback's id, the id that the other was given, and the other's options as JSON.
-- Output: 1.
-- Errors: none.
-- include batches/_membership

local id, options = ARGV[1], cjson.decode(ARGV[3])
add_existing_to_batches(id, (batches_to_join(options)))
if options.receipt then keep_receipt(ARGV[2], id) end
return done(1)
