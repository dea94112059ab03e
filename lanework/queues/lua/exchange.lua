#!lua flags=allow-oom
-- Settles a holder's last runs and claims its next jobs, in one call.
-- ARGV[1]: msgpack of {holder, the call's number, worker, outcomes, queues, room}.
-- Returns msgpack of {now, claims, each queue's turn and state, refused ids, the next timer or false},
-- or nil if the holder has lost its lease. A repeated call gets the same claims again.
-- include settle
-- include due
-- include claim

local holder, number, worker, outcomes, queues, room = unpack(cmsgpack.unpack(ARGV[1]))
local token = holder .. '-' .. number

local last_call = tonumber(call('HGET', K.claims .. holder, '#call'))
if not last_call then return nil end

if number <= last_call then
  local claimed, fields = {}, call('HGETALL', K.claims .. holder)
  for i = 1, #fields, 2 do
    local claim = split(fields[i + 1])
    local job = claim[1] == token and (load(fields[i], true) or {id = fields[i], task = ''})
    if job then claimed[#claimed + 1] = describe(job, claim[2], notes_of(job)) end
  end
  local states = {}
  for i, queue in ipairs(queues) do states[i] = {queue[2], 'more'} end
  return cmsgpack.pack({now, claimed, states, {}, false})
end

call('HSET', K.claims .. holder, '#call', number)
local refused = settle_all(holder, outcomes)
flush()
fire_timers(50)
local claimed, states = claim_jobs(holder, token, worker, queues, room)
save_history()
return done(cmsgpack.pack({now, claimed, states, refused, next_timer or false}))
