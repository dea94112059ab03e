-- The stored form of a claim. K.claims of a consumer maps the id of each job that it holds to '<token>\n<queue>',
-- followed by what the job took from its limiters. So a claim can be released even if its job was deleted.
-- The first job of a chunk ends with '\n*<the other jobs>', and each of those with '\n+<the first job>'.
-- The consumer's own three fields in that hash start with '#', which no id does.
-- Invariant: a claim and its entry in K.wip, RQ's registry of started jobs, are written and removed together.
-- include scripting/_base
-- hot: parse_claim record_claim release_claim

-- Jobs that were claimed together have the same text, so they share one table.
-- `run` is what follows the id in the entry of K.wip.
local parsed_claims = {}
local function parse_claim(consumer, text)
  local claim = parsed_claims[text]
  if not claim then
    local token, queue, limiters = string.match(text, '^([^\n]*)\n?([^\n]*)(.*)')
    claim = {
      text = text, token = token, queue = queue, limiters = limiters,
      key = K.claims .. consumer, wip = K.wip .. queue, run = ':' .. token,
    }
    if string.find(limiters, '[*+!]') then
      claim.has_breaker = string.find(limiters, '\n!', 1, true)
      claim.mark, claim.rest_of_chunk = string.match(limiters, '\n([*+])(.*)')
    end
    parsed_claims[text] = claim
  end
  return claim
end

local function record_claim(claim, id, limiters)
  buffer('HSET', claim.key, id, limiters and claim.text .. limiters or claim.text)
  buffer('ZADD', claim.wip, 'inf', id .. claim.run)
end

local function release_claim(claim, id)
  buffer('HDEL', claim.key, id)
  buffer('ZREM', claim.wip, id .. claim.run)
end

-- A chunk is one run, so K.in_chunks has its jobs after the first where a queue's concurrency counts runs.
local function count_runs(queue)
  local jobs = call('ZCARD', K.wip .. queue)
  if jobs > 0 then return math.max(jobs - call('SCARD', K.in_chunks .. queue), 1) end
  call('DEL', K.in_chunks .. queue)
  return 0
end
