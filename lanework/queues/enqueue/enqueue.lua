#!lua
-- Enqueues jobs with any options: see enqueue/_enqueue_all.lua. A full Redis refuses the whole call.
-- Keeps to the stored format.
-- include enqueue/_new_job
-- include enqueue/_enqueue_all

return enqueue_all(take_in)
