#!lua
-- Adds jobs in order, and stops at the first that is refused. A full Redis refuses the whole call.
-- ARGV: for each job its id, queue, task, payload, lane or '', and options as JSON or ''.
-- Returns {jobs accepted, {position, first job's id, ...} for the duplicates, refusal, its detail}.
-- include intake

local accepted, duplicates = 0, {}
for i = 1, #ARGV, 6 do
  local lane, options = ARGV[i + 4], ARGV[i + 5]
  local id, refusal, detail = take_in(ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3],
    lane ~= '' and lane, options ~= '' and cjson.decode(options))
  if not id then return done({accepted, duplicates, refusal, detail}) end
  if id ~= ARGV[i] then
    duplicates[#duplicates + 1] = accepted
    duplicates[#duplicates + 1] = id
  end
  accepted = accepted + 1
end
return done({accepted, duplicates})
