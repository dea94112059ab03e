-- Adds jobs in order, and stops at the first that is refused.
-- ARGV: the running job that sends them or '' (see enqueue/_sender.lua), and its kind (see history/_memory.lua).
--   Then for each job its id, queue, task, payload, lane or '', and options as JSON or ''.
--   A repeated call ends with the milliseconds since its first try.
-- Returns {a time before any of them ended, jobs accepted, {position, first job's id, ...} for the duplicates, refusal, its detail}.
-- include enqueue/_sender
-- include history/_memory
-- hot: enqueue_all

local function enqueue_all(accept)
  local accepted, duplicates = 0, {}
  if must_stop(ARGV[1]) then return {now, accepted, duplicates, 'stop', ''} end
  producer_kind = ARGV[2]

  -- The first try may have stored jobs that have since run and left the history. They must not run again.
  local first_try = #ARGV % 6 == 3 and now - ARGV[#ARGV] - 1000
  if first_try and whole(try('HGET', K.clock, 'steady_since')) >= first_try then
    -- The clock may have stepped forward since.
    first_try = math.max(first_try - whole(call('HGET', K.settings, 'expiry_lag')), 1)
  end
  local unsure = first_try and whole(call('HGET', K.settings, 'forgotten')) >= first_try
  local began = first_try or now

  for i = 3, #ARGV - 5, 6 do
    local lane, options = ARGV[i + 4], ARGV[i + 5] ~= '' and cjson.decode(ARGV[i + 5])
    local traceable = options and (options.idempotency_key or options.receipt)
    if unsure and not traceable and call('EXISTS', K.job .. ARGV[i]) == 0 then
      return done({began, accepted, duplicates, 'unsure', ARGV[i]})
    end
    local id, refusal, detail = accept(ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], lane ~= '' and lane, options)
    if not id then return done({began, accepted, duplicates, refusal, detail}) end
    if id ~= ARGV[i] then
      duplicates[#duplicates + 1] = accepted
      duplicates[#duplicates + 1] = id
    end
    accepted = accepted + 1
  end
  return done({began, accepted, duplicates})
end
