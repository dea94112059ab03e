-- Settles what a consumer reports.
-- include claims/_acknowledge
-- hot: held_claims acknowledge_finished acknowledge_all

-- The ids of the jobs that ended canceled in this call.
local canceled = {}

-- The claim on each id, where it is still held under this token.
local function held_claims(consumer, ids, token, refused)
  local claims = call('HMGET', K.claims .. consumer, unpack(ids))
  for i = 1, #ids do
    local claim = claims[i] and parse_claim(consumer, claims[i])
    claims[i] = claim and claim.token == token and claim
    if not claims[i] then refused[#refused + 1] = ids[i] end
  end
  return claims
end

-- Jobs of one task that were claimed together and simply finished. Nearly all outcomes are these, so they
-- come as one table and need not be read. `lanes` and `results` are false if none has any.
local function acknowledge_finished(consumer, refused, token, task, keep, keep_key_for, microseconds, bytes, ids, lanes, results)
  local claims, plain = held_claims(consumer, ids, token, refused), {}
  -- One table serves for each job in turn. It has its fields from the start, as growing a table is slow.
  local job = {task = task, id = false, key = false, lane = false, queue = false, phase = false, status = false}
  if lanes then read_lanes(lanes) end
  for i = 1, #ids do
    local claim, id, result = claims[i], ids[i], results and results[i] or ''
    job.id, job.key, job.lane = id, K.job .. id, lanes and lanes[i]
    local f = claim and claim.limiters == '' and redis.pcall('HMGET', job.key, 'phase', 'more')
    if f and f[1] == 'running' and not f[2] then
      job.queue, plain[claim.queue] = claim.queue, (plain[claim.queue] or 0) + 1
      release(claim, id)
      finish(job, result, bytes, keep)
    elseif claim and acknowledge(claim, id, 'finish', {}, microseconds, result, bytes, keep, keep_key_for) then
      canceled[#canceled + 1] = id
    end
  end
  for queue, runs in pairs(plain) do
    job.queue = queue
    count('finished', job, runs)
    count_runs(job, runs, runs * microseconds)
  end
end

-- Each of `others` is {ending, id, token, microseconds, how, result, payload bytes, keep, keep key}.
-- Returns the ids whose claim was no longer held. Those change nothing.
local function acknowledge_all(consumer, finished, others)
  local refused = {}
  for _, group in ipairs(finished) do acknowledge_finished(consumer, refused, unpack(group)) end
  for _, outcome in ipairs(others) do
    local ending, id, token, microseconds, how = unpack(outcome, 1, 5)
    local claim = held_claims(consumer, {id}, token, refused)[1]
    if claim and acknowledge(claim, id, ending, how or {}, microseconds, unpack(outcome, 6, 9)) then
      canceled[#canceled + 1] = id
    end
  end
  return refused
end
