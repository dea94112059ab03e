#!lua flags=no-writes
-- One page of the search for inconsistent data, which the sweep would repair.
-- ARGV: 'jobs', 'lanes' or 'claims'; the cursor.
-- Returns {the next cursor, jobs looked at, {{id, queue, phase, problem}, ...}}.
-- include repair/_consistency

local rows = {}
local cursor, looked_at = check_page(ARGV[1], ARGV[2], 250, function(id, queue, phase, problem)
  rows[#rows + 1] = {id, queue, phase, problem}
end)
return {cursor, looked_at, rows}
