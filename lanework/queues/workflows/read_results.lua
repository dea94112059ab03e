#!lua flags=no-writes
-- Reads the results of jobs, up to a few megabytes of them.
-- Input: ARGV is the ids.
-- Output: for the first id and as many more as fit, {task, result} if the job has finished and Redis has its result,
--   and otherwise nil. The result is nil for None.
-- Errors: none.
-- include jobs/_lookup

local MOST_BYTES = 4 * 1024 * 1024
local FIELDS = {'phase', 'task', 'result', 'result_error', 'erased'}

local results, bytes = {}, 0
for i, id in ipairs(ARGV) do
  local found = read_job(id, unpack(FIELDS))
  if type(found) == 'string' then found = read_job(found, unpack(FIELDS)) end
  local phase, task, result, result_error, erased = unpack(type(found) == 'table' and found[2] or {})
  results[i] = phase == 'finished' and not result_error and erased ~= 'result' and {task or '', result}
  bytes = bytes + #(result or '')
  if bytes >= MOST_BYTES then break end
end
return results
