#!lua flags=allow-oom
-- Finds the queues that Lanework serves and on which jobs wait for import.
-- Input: ARGV is the app's queues.
-- Output: {the queues with such jobs deferred, those of the app's that are known to have one in their ready list}.
-- Errors: none.
-- format: keep
-- include imports/_rq_hashes
-- include scripting/_many_queues

local SLICE = 500
local own, unread = {}, 4 * SLICE

-- RQ 2.0 to 2.7 give a job with depends_on the score `inf`, which Lanework's own dependents have too. This reads a
-- slice of those, and moves RQ's to where importing looks. The bookmark counts from the end of the set.
local function separate_rq_dependents(queue)
  local deferred, bookmark = K.deferred .. queue, 'rq-watch:' .. queue
  local total = call('ZCOUNT', deferred, 'inf', 'inf')
  if total == 0 or unread <= 0 or not is_served(queue, own) then return end
  local first = total > SLICE and uint(call('HGET', K.settings, bookmark)) or 0
  if first >= total then first = 0 end
  local ids, passed = call('ZRANGE', deferred, first, math.min(first + SLICE, total) - 1, 'REV'), 0
  for i = #ids, 1, -1 do
    local job = load(ids[i])
    if job and job.status == 'deferred' and awaits_import(job) then
      defer_for_import(queue, job.id)
    else
      passed = passed + 1
    end
  end
  unread = unread - #ids
  if total > SLICE then call('HSET', K.settings, bookmark, first + passed) end
end

for _, queue in ipairs(ARGV) do own[queue] = true end
local queues = known_queues()
-- The queues take turns at going first, since one call reads only so many jobs.
for i = 1, #queues do separate_rq_dependents(queues[(i + time[2]) % #queues + 1]) end
local listed = {}
for _, queue in ipairs(ARGV) do
  local is_marked = call('HEXISTS', K.settings, 'last_rq_job:' .. queue) == 1
  if is_marked and is_served(queue, own) then listed[#listed + 1] = queue end
end
return {queues_with_deferred(ARGV), listed}
