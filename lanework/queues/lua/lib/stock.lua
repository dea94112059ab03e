-- What stock RQ's clients read of the jobs that they enqueued.
-- include job

local function stock_finished(job, rq_result) end

local function stock_failed(job, failure) end
