#!lua flags=allow-oom
-- Acknowledges a consumer's last runs and claims its next jobs. A repeated call gets the same claims again.
-- Input: ARGV[1] is msgpack of {consumer, the call's number, worker, outcomes, turns, capacity}. The outcomes are
--   groups, as in claims/_outcomes.lua. The last two are QueueTurns and a Capacity of claims/values.py.
-- Output: msgpack of {now, claims as in claims/_start.lua, {turn, stop reason} for each queue, refused ids,
--   the first timer that it set or that maintenance would be late for, or false; canceled ids, active queues, whether
--   it has sent messages}.
--   Nil if the consumer has lost its lease.
-- Errors: none.
-- include claims/_outcomes
-- include claims/_rotation
-- include claims/_repeat
-- include maintenance/_due
-- include shards/permits/_redeeming

local consumer, number, worker, outcomes, turns, capacity = unpack(cmsgpack.unpack(ARGV[1]))
local number_text = format('%d', number)
local request = {
  consumer = consumer, worker = worker, token = consumer .. '-' .. number_text, capacity = capacity,
  policies = {}, claimed = {}, claimed_size = 0,
}

local last_number = tonumber(call('HGET', K.claims .. consumer, '#call'))
-- A gap means that a crash or a failover lost a call, so Redis and the consumer disagree on what it holds.
if not last_number or number > last_number + 1 then return nil end

if number <= last_number then
  local states = {}
  for i, turn in ipairs(turns) do states[i] = {turn[2], 'more'} end
  repeat_claims(request)
  return cmsgpack.pack({now, request.claimed, states, {}, false, {}, {}, true})
end

-- Jobs that fell due earlier join their lanes before any dependent that these outcomes release.
local first_due = first_timer()
if first_due and first_due <= now then
  fire_timers(50)
  first_due = first_timer()
end
local refused, canceled = acknowledge_all(consumer, outcomes)
if next_timer and next_timer <= now then fire_timers(50) end
local states = claim_jobs(request, turns)
if capacity.permits then redeem_permits(request, capacity.permits) end
buffer('HSET', K.claims .. consumer, '#call', number_text)
save_history()
if first_due and is_before_next_round(first_due) then next_timer = math.min(next_timer or first_due, first_due) end
local active = capacity.list_active and call('SMEMBERS', K.active) or {}
local has_sent = next(sent_to) ~= nil
return done(cmsgpack.pack({now, request.claimed, states, refused, next_timer or false, canceled, active, has_sent}))
