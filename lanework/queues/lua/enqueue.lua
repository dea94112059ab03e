#!lua
-- Enqueues jobs with any options: see lib/enqueue_all.lua. A full Redis refuses the whole call.
-- Keeps to the stored format.
-- include intake
-- include enqueue_all

return enqueue_all(take_in)
