#!lua flags=no-writes
-- Reads what must end before some jobs can, as a step in the search for a cycle.
-- Input: ARGV is the names: a job's id, '/' and a batch's id, or '#' and a lane.
-- Output: the names and references of what they wait for.
-- Errors: none.
-- include workflows/_calls

local found = {}

local function add_blocker(name)
  found[#found + 1] = name or nil
end

for _, name in ipairs(ARGV) do
  local mark, rest = string.sub(name, 1, 1), string.sub(name, 2)
  local job = load(name)
  if mark == '#' then
    add_blocker(lane_head(rest))
  elseif mark == '/' then
    for _, id in ipairs(call('SRANDMEMBER', K.batch .. rest .. '/pending', 50)) do add_blocker(id) end
  elseif job and job.phase and not has_ended(job) then
    find_blockers(job, {id = ''}, add_blocker)
  end
end
return found
