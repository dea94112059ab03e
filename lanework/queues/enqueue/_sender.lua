-- The sender is the running job that makes a request: '<job id> <token>', or '' for a caller that is no job.
-- Invariant: once a job is canceled or has lost its claim, Redis accepts no further request from it.
-- include jobs/_record
-- hot: claimed_job is_canceled must_stop

-- Returns the job, if the token is that of its claim.
local function claimed_job(id, token)
  local claim = call('HGET', K.claims .. string.match(token, '^[^-]*'), id)
  return claim and string.match(claim, '^[^\n]*') == token and load(id)
end

local function is_canceled(job)
  return job.status == 'canceled' or get_metadata(job, 'cancel')
end

local function must_stop(sender)
  if sender == '' then return false end
  local job = claimed_job(string.match(sender, '^(.*) ([^ ]*)$'))
  return not job or is_canceled(job)
end
