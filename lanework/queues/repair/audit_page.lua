#!lua flags=no-writes
-- Reports the problems on one page of the data, which the sweep would repair.
-- Input: ARGV = a part, as `check_page` takes it; the cursor, which starts as 0.
-- Output: {the next cursor or '0' at the end, jobs checked, {{id, queue, phase, problem}, ...}}.
-- Errors: none.
-- include repair/_consistency

local rows = {}
local cursor, checked = check_page(ARGV[1], ARGV[2], 250, function(id, queue, phase, problem)
  rows[#rows + 1] = {id, queue, phase, problem}
end)
return {cursor, checked or 0, rows}
