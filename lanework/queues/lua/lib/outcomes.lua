-- Settles what a holder reports. Outcomes come in one flat list, since a table for each costs more than
-- settling it: ending, id, token, microseconds, how, result, payload bytes, keep, keep key.
-- include rare

local OUTCOME_SIZE = 9

-- Returns the ids whose claim was no longer held. Those change nothing.
local function settle_all(holder, outcomes)
  local ids, refused = {}, {}
  while outcomes[#ids * OUTCOME_SIZE + 1] do ids[#ids + 1] = outcomes[#ids * OUTCOME_SIZE + 2] end
  if #ids == 0 then return refused end

  for n, text in ipairs(call('HMGET', K.claims .. holder, unpack(ids))) do
    local ending, id, token, microseconds, how, result, bytes, keep, keep_key =
      unpack(outcomes, (n - 1) * OUTCOME_SIZE + 1, n * OUTCOME_SIZE)
    local claim = text and parse_claim(holder, text)
    local job = claim and claim.token == token and ending == 'finish' and not how and load(id)
    if not claim or claim.token ~= token then
      refused[#refused + 1] = id
    elseif job and job.phase == 'running' and not job.more and claim.gates == '' then
      release(claim, id)
      count_run(job, microseconds)
      finish(job, result, bytes, keep)
    else
      rare().settle(claim, id, ending, how or {}, microseconds, result, bytes, keep, keep_key)
    end
  end
  return refused
end
