#!lua flags=allow-oom
-- Settles a consumer's last runs and claims its next jobs, in one call.
-- ARGV[1]: msgpack of {consumer, the call's number, worker, finished, others, queues, room}.
--   claims/_outcomes.lua has the form of the outcomes, and claims/_claim.lua that of the last two.
-- Returns msgpack of {now, claims, each queue's turn and state, refused ids, the next timer or false,
-- canceled ids, active queues}, or nil if the consumer has lost its lease. A repeated call gets the same claims again.
-- include claims/_outcomes
-- include claims/_claim
-- include maintenance/_due

local consumer, number, worker, finished, others, queues, room = unpack(cmsgpack.unpack(ARGV[1]))
local call_text = format('%d', number)
local token = consumer .. '-' .. call_text

local last_call = tonumber(call('HGET', K.claims .. consumer, '#call'))
-- A gap means that a crash or a failover lost a call, so Redis and the consumer disagree on what it holds.
if not last_call or number > last_call + 1 then return nil end

if number <= last_call then
  local fields, states = call('HGETALL', K.claims .. consumer), {}
  for i = 1, #fields, 2 do
    local claim = split(fields[i + 1])
    if claim[1] == token then
      local job, data = load_to_run(fields[i], claim[2])
      job = job or {id = fields[i], task = '', lane = false}
      add_claim(job, data, claim[2], job.key and metadata_of(job) or false)
    end
  end
  for i, queue in ipairs(queues) do states[i] = {queue[2], 'more'} end
  return cmsgpack.pack({now, claimed, states, {}, false, {}, {}})
end

-- Jobs that fell due earlier join their lanes before any dependent that a settle lets go.
if call('ZCOUNT', K.due, '-inf', now_text) > 0 then fire_timers(50) end
local refused = acknowledge_all(consumer, finished, others)
if next_timer and next_timer <= now then fire_timers(50) end
local states = claim_jobs(consumer, token, worker, queues, room)
batch('HSET', K.claims .. consumer, '#call', call_text)
save_history()
local active = room.list_active and call('SMEMBERS', K.active) or {}
return done(cmsgpack.pack({now, claimed, states, refused, next_timer or false, canceled, active}))
