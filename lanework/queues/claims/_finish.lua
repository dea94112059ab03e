-- All that most jobs need when their run ends.
-- include lanes/_lane_heads
-- include history/_history
-- hot: parse_claim release count_runs finish

-- A consumer is one worker process. K.claims maps each job it holds to '<token>\n<queue>' and the limiters whose
-- slots it has, so a claim can be freed even if its job is deleted. Jobs claimed together share that text.
local parsed_claims = {}
local function parse_claim(consumer, text)
  local claim = parsed_claims[text]
  if not claim then
    local token, queue, limiters = string.match(text, '^([^\n]*)\n?([^\n]*)(.*)')
    claim = {
      token = token, queue = queue, limiters = limiters, key = K.claims .. consumer, wip = K.wip .. queue, run = ':' .. token,
    }
    parsed_claims[text] = claim
  end
  return claim
end

local function release(claim, id)
  batch('HDEL', claim.key, id)
  batch('ZREM', claim.wip, id .. claim.run)
end

local function count_runs(job, runs, microseconds)
  count('runs', job, runs)
  count('microseconds', job, microseconds)
end

local function finish(job, result, bytes, keep)
  if result == '' then
    move(job, 'finished', 'ended_at', timestamp())
  else
    move(job, 'finished', 'ended_at', timestamp(), 'result', result)
  end
  if job.lane then leave_lane(job) end
  remember(job, keep, bytes + #result, result ~= '')
end
