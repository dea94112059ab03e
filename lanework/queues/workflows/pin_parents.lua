#!lua flags=allow-oom
-- For a job that is written to an outbox: checks its parents now, and keeps their results until it arrives. It is
-- their reader (history/_readers.lua) under the token '#outbox.<its id>'.
-- Input: ARGV[1] is msgpack of {its id, its parents, those whose outputs it takes, those that are in the outbox too}.
-- Output: nil, or {a refusal, the parent that it concerns}.
-- Errors: none.
-- format: keep
-- include batches/_wait_checks

local id, parents, outputs, unsent = unpack(cmsgpack.unpack(ARGV[1]))
local is_unsent = {}
for _, parent in ipairs(unsent) do is_unsent[parent] = true end

for _, parent in ipairs(parents) do
  local _, state = parent_state(parent)
  if state == 'canceled' or state == 'unknown' and not is_unsent[parent] then return {state .. ' parent', parent} end
end
local lost = first_without_output(outputs)
if lost then return {'no output', lost} end

for _, parent in ipairs(parents) do pin_for_new_job(parent_state(parent), id) end
return nil
