#!lua
-- Admits jobs in order, and stops at the first that is refused.
-- Input: ARGV[1] is the sender (enqueue/_sender.lua), and ARGV[2] the kind of producer (history/_memory.lua). Then
--   come six for each job: its id, queue, task, payload, lane or '', and options as JSON or ''. A repeated call ends
--   with the milliseconds since its first try.
-- Output: {a time before any of the jobs ended, how many were accepted, duplicates, refusal, its detail}. `duplicates`
--   has each one's position and then the id of its first job. The last two are left out if none was refused.
--   enqueue/errors.py explains the refusals, apart from 'stop', which says that the sender must stop.
-- Errors: OOM if Redis is full or nearly so, and then no job was stored.
-- format: keep
-- include workflows/_call_admission
-- include enqueue/_sender

local accepted, duplicates = 0, {}
if must_stop(ARGV[1]) then return {now, accepted, duplicates, 'stop', ''} end
producer_kind = ARGV[2]

-- The first try may have stored jobs that have since run and left the history. They must not run again.
local first_try = #ARGV % 6 == 3 and now - ARGV[#ARGV] - 1000
if first_try and uint(try('HGET', K.clock, 'steady_since')) >= first_try then
  -- The clock may have stepped forward since.
  first_try = math.max(first_try - uint(call('HGET', K.settings, 'expiry_lag')), 1)
end
local may_have_run = first_try and uint(call('HGET', K.settings, 'forgotten')) >= first_try
local began = first_try or now

-- One command shows that none of the jobs is stored yet, as is nearly always so.
local are_new = false
if #ARGV > 12 then
  local keys = {}
  for n = 1, (#ARGV - 2) / 6 do keys[n] = K.job .. ARGV[6 * n - 3] end
  are_new = call('EXISTS', unpack(keys)) == 0
end

for i = 3, #ARGV - 5, 6 do
  local given_id, queue, task, data, lane, json = unpack(ARGV, i, i + 5)
  local options = json ~= '' and cjson.decode(json)
  -- A key or a receipt outlasts the history, and so shows whether the job has run.
  if may_have_run and not (options and (options.idempotency_key or options.receipt))
    and call('EXISTS', K.job .. given_id) == 0 and not receipt_for(given_id) then
    return done({began, accepted, duplicates, 'unsure', given_id})
  end
  local id, refusal, detail
  if options and options.call then
    id, refusal, detail = admit_call(ARGV[1], given_id, queue, task, data, lane, options)
  else
    id, refusal, detail = admit_new(given_id, queue, task, data, lane, options, are_new)
  end
  if not id then return done({began, accepted, duplicates, refusal, detail}) end
  if id ~= given_id then
    duplicates[#duplicates + 1] = accepted
    duplicates[#duplicates + 1] = id
  end
  accepted = accepted + 1
end
return done({began, accepted, duplicates})
