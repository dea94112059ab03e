-- Claims from a queue that has sub-queues or parked groups. claims/_rotation.lua chooses the queue.
-- `queue.turns` lists the sub-queues of the highest priority that are next, and `ended` has the new turn of each that
-- has had one. Those are written together, by `save_turns`. `lists` has the keys of the ready lists that were read.
-- Invariants:
--   Within a sub-queue, parked jobs go before the ready list, because they are older.
--   'passed_over:<queue>' in K.settings counts the starts in a row during which a lower priority had work.
-- include claims/_ready_list

local FIRST_PAGE, LARGEST_PAGE = 8, 320
-- The oldest jobs may all have to be parked. Only so many hold up one call.
local MOST_OLDEST_TRIES = 50

-- Redis moves a member of a small sorted set by parsing every score, which takes as long as the rest of a claim.
-- A member that is too long for that form makes it change to the other for good.
local function use_skiplist(key)
  local LONG = string.rep('#', 65)
  if call('OBJECT', 'ENCODING', key) == 'skiplist' then return end
  call('ZADD', key, 'inf', LONG)
  call('ZREM', key, LONG)
end

-- A sub-queue that has given its last job must leave the order, or later claims would have to read through those.
local function drop_emptied(queue)
  local turns, lists = queue.turns, {}
  for _, list in pairs(turns.lists) do lists[#lists + 1] = list end
  flush()
  if not lists[1] or call('EXISTS', unpack(lists)) == #lists then return end
  for subqueue, list in pairs(turns.lists) do
    if call('EXISTS', list, open_groups_list(queue.name, subqueue)) == 0 then
      turns.ended[subqueue] = nil
      buffer('ZREM', turns.key, subqueue)
    end
  end
end

local function save_turns(queue)
  drop_emptied(queue)
  for subqueue, turn in pairs(queue.turns.ended) do buffer('ZADD', queue.turns.key, format('%d', turn), subqueue) end
  queue.turns.ended, queue.turns.lists = {}, {}
end

local function read_turns(queue, size)
  local key = K.turns .. queue.name
  local turns = {key = key, size = size, next = 1, ended = {}, lists = {}, has_no_groups = {}}
  if size > FIRST_PAGE then use_skiplist(key) end
  if queue.turns then save_turns(queue) end
  flush()
  queue.turns, has_news[queue.name], to_wake[queue.name] = turns, nil, false
  if call('EXISTS', key) == 0 then return turns end

  reread_list(queue)
  if call('EXISTS', queue.key, K.open_groups .. queue.name) > 0 then join_turns(key, PLAIN) end
  local page = call('ZRANGE', key, '0', format('%d', size - 1), 'WITHSCORES')
  if #page == 2 and page[1] == PLAIN then
    call('DEL', key)
    return turns
  end
  local level = level_of(page[1])
  local is_one_level = page[1] and tonumber(page[#page]) < level + TURNS_IN_A_LEVEL
  for i = 1, #page, 2 do
    if not is_one_level and i > 1 and tonumber(page[i + 1]) >= level + TURNS_IN_A_LEVEL then break end
    turns[#turns + 1] = page[i]
  end
  turns.is_whole = #turns < size
  turns.last = turns.is_whole and tonumber(page[2 * #turns]) or last_turn(key, level)
  turns.passes_over = #turns < #page / 2 or not turns.is_whole and has_lower_priority(key, page[1])
  queue.passed_over = queue.passed_over or uint(call('HGET', K.settings, 'passed_over:' .. queue.name))
  return turns
end

-- For any sub-queue but PLAIN. Returns false if its ready list was empty, which its last job's turn does not show.
local function take_from_subqueue(request, queue)
  local lists = queue.turns.lists
  local key = lists[queue.subqueue] or ready_list(queue.name, queue.subqueue)
  lists[queue.subqueue] = key
  if not can_take_any(request, queue) then
    queue.stopped = call('EXISTS', key) == 1 and queue.stopped
    return queue.stopped
  end
  local id = call('LPOP', key)
  if not id then return false end
  local job, payload = load_to_run(id, queue.name)
  -- A job that must be imported is in RQ's list too, and goes on from there.
  local is_here = not (job and must_be_imported(job))
  local is_ready = is_here and job and job.phase == 'ready' and job.status == 'queued'
  if is_ready and (not job.lane or heads_lane(job)) and not start_or_park(request, queue, job, payload) then
    call('LPUSH', key, id)
  end
  if not job then buffer('ZREM', K.deferred .. queue.name, id) end
  if is_here and not is_ready then settle_stale(queue, id) end
  return true
end

-- Deals with one job of a sub-queue. Returns false if it has no more.
local function take_from(request, queue, subqueue, jobs_left)
  local has_no_groups = queue.turns.has_no_groups
  local may_have_groups = not has_no_groups[subqueue] and (subqueue == PLAIN or any_is_parked(queue.name))
  local group = may_have_groups and call('LINDEX', open_groups_list(queue.name, subqueue), '0')
  queue.subqueue = subqueue
  if may_have_groups and not group then has_no_groups[subqueue] = true end
  if group then
    if can_take_any(request, queue) then take_parked(request, queue, group) end
    return true
  end
  if subqueue == PLAIN then return take_from_list(request, queue, jobs_left) end
  if take_from_subqueue(request, queue) or has_news[queue.name] then return true end
  -- A group may be left there whose jobs were all canceled.
  if not any_is_parked(queue.name) then call('DEL', open_groups_list(queue.name, subqueue)) end
end

local function oldest_subqueue(queue)
  save_turns(queue)
  reread_list(queue)
  flush()
  return oldest_in_turn(K.turns .. queue.name, function(subqueue)
    local group = call('LINDEX', open_groups_list(queue.name, subqueue), '0')
    return call('LINDEX', group and K.parked .. group or ready_list(queue.name, subqueue), '0')
  end)
end

-- Gives the next sub-queue its turn, or else sets `queue.stopped`.
local function take_in_turn(request, queue, jobs_left)
  local turns = queue.turns
  if not turns or has_news[queue.name] then
    turns = read_turns(queue, FIRST_PAGE)
  elseif turns[1] and not turns[turns.next] then
    turns = read_turns(queue, math.min(turns.size * 16, LARGEST_PAGE))
  end
  if not turns[1] then
    if not take_from(request, queue, PLAIN, jobs_left) then queue.stopped = 'empty' end
    queue.is_in_turn = not turns.has_no_groups[PLAIN]
    return
  end

  local key, claimed_before = turns.key, request.claimed_size
  local is_for_oldest = turns.passes_over and queue.passed_over >= OLDEST_EVERY - 1
    and (queue.oldest_tries or 0) < MOST_OLDEST_TRIES
  local subqueue = is_for_oldest and oldest_subqueue(queue) or turns[turns.next]
  local has_more = take_from(request, queue, subqueue, jobs_left)
  local has_started = request.claimed_size > claimed_before
  queue.is_in_turn = true
  if has_started then queue.passed_over = turns.passes_over and not is_for_oldest and queue.passed_over + 1 or 0 end
  -- A job that waits for import loses its turn, since the import may not get through it at once.
  if queue.stopped and queue.stopped ~= 'rq jobs' and not has_started then return end

  if not has_more then
    turns.ended[subqueue] = nil
    call('ZREM', key, subqueue)
  elseif is_for_oldest then
    end_turn(key, subqueue)
  else
    turns.last = turns.last + 1
    turns.ended[subqueue], turns[#turns + 1] = turns.last, turns.is_whole and subqueue or nil
  end
  turns.next = turns.next + 1
  if is_for_oldest then queue.oldest_tries, has_news[queue.name] = (queue.oldest_tries or 0) + 1, true end
end

local function close_turns(queue)
  save_turns(queue)
  local field = queue.passed_over and 'passed_over:' .. queue.name
  if field and queue.passed_over > 0 then
    call('HSET', K.settings, field, format('%d', queue.passed_over))
  elseif field then
    call('HDEL', K.settings, field)
  end
end

-- A start hands its limit on to the next group in line, which may be in a queue that this call has found empty.
local function resume_reopened(queues)
  for i = 1, #queues do
    local queue = queues[i]
    if queue.stopped == 'empty' and has_news[queue.name] then queue.stopped = false end
  end
end
