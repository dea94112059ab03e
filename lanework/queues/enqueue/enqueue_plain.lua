#!lua
-- As enqueue/enqueue.lua, for a call in which no job has an option other than its lane. It has less to set up and to check.
-- Keeps to the stored format.
-- include enqueue/_admission
-- include enqueue/_enqueue_all

return enqueue_all(function(id, queue, task, data, lane)
  local job = {id = id, key = K.job .. id, queue = queue, task = task, lane = lane}
  if call('EXISTS', job.key) == 1 then return id end -- the reply to an earlier try was lost
  local refusal, detail = check_admission(job, nil, true)
  if refusal then return nil, refusal, detail end
  store_due(job, data)
  count('accepted', job)
  return id
end)
