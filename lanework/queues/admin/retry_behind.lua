#!lua flags=allow-oom
-- Retries a dead letter that holds its lane, and makes an earlier dead letter of the lane hold it instead.
-- So a lane's dead letters go back in from the last to the first, and nothing starts until the first is retried.
-- Input: ARGV = a random token that makes a repeated call harmless; who acts, or ''; then dead letters of one lane,
--   the latest first.
-- Output: {the id that now holds the lane or '', {the ids that were retried}}.
-- Errors: none.
-- include claims/_endings

local token, who = ARGV[1], ARGV[2]

local function push_front(lane, id)
  local ids = words(id .. ' ' .. lane_record(lane))
  local overflowing = ids[#ids] == '+' and table.remove(ids)
  flush()
  while #ids > INLINE_IDS do
    call('LPUSH', K.overflow .. lane, table.remove(ids))
    overflowing = true
  end
  save_lane(lane, table.concat(ids, ' ') .. (overflowing and ' +' or ''))
end

local function retry_behind(job, earlier)
  record_action(job, 'retry', who)
  retry_dead_letter(job)
  unlist_ready(job)
  defer(job, 'lane', 'operation', token)
  push_front(job.lane, earlier.id)
end

local head, retried = nil, {}
for i = 3, #ARGV do
  local job = load(ARGV[i])
  local may_retry = job and job.phase == 'dead' and not is_handled(job)
  if job and call('HGET', job.key, 'operation') == token then
    retried[#retried + 1] = job.id
  elseif may_retry and not head and heads_lane(job) then
    head = job
  elseif may_retry and head and job.lane == head.lane then
    retry_behind(head, job)
    retried[#retried + 1], head = head.id, job
  end
end
if head then hold_lane(head.lane) end
return done({head and head.id or '', retried})
