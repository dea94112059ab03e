#!lua flags=allow-oom
-- Reads the parents of jobs that are about to be enqueued on any shard, and keeps their results until then.
-- Input: ARGV[1] is msgpack of {{a parent's id, its dependent's id}, ...}.
-- Output: for each, {the id that stands for the parent, its state, 1 if it has finished and its result is gone}.
-- Errors: none.
-- include batches/_wait_checks

local found = {}
for i, pair in ipairs(cmsgpack.unpack(ARGV[1])) do
  local id, state = parent_state(pair[1])
  if state ~= 'unknown' then pin_for_new_job(id, pair[2]) end
  found[i] = {id, state, first_without_output({id}) and 1 or 0}
end
return found
