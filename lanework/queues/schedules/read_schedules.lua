#!lua flags=allow-oom
-- Reads a page of rq-scheduler's store, which holds all schedules. K.cron is the set of those that Lanework wrote.
-- Input: ARGV[1] is 'due' for the due entries of queues that Lanework serves, 'first' for the earliest, or 'own'
--   for those in K.cron. ARGV[2] is how many to skip, or a cursor for 'own'. ARGV[3] is the app's queues as JSON.
-- Output: msgpack of {now, entries looked at, whether there are more, the next cursor, {{id, score, fields}, ...}}.
-- Errors: none.
-- format: keep
-- include imports/_rq_hashes

local PAGE, MOST_BYTES = 1000, 4 * 1024 * 1024
local NAMES = {
  'origin', 'created_at', 'meta', 'schedule', 'task', 'cron', 'tz', 'source', 'version', 'last_job', 'fired', 'rewound',
  'paused', 'runs',
}

local only_due, own = ARGV[1] == 'due', {}
for _, queue in ipairs(cjson.decode(ARGV[3])) do own[queue] = true end

local found, cursor = {}, '0'
if ARGV[1] == 'own' then
  local page = call('SSCAN', K.cron, ARGV[2], 'COUNT', 300)
  cursor = page[1]
  for _, id in ipairs(page[2]) do
    local score = call('ZSCORE', K.schedules, id)
    if score then found[#found + 1], found[#found + 2] = id, score end
  end
else
  found = call('ZRANGE', K.schedules, '-inf', only_due and format('%.3f', now / 1000) or '+inf',
    'BYSCORE', 'LIMIT', ARGV[2], PAGE, 'WITHSCORES')
end

local rows, served, bytes, looked_at = {}, {}, 0, 0
for i = 1, #found, 2 do
  if bytes > MOST_BYTES then break end
  local id = found[i]
  local job = load(id)
  looked_at = looked_at + 1
  if only_due and not job then -- as rq-scheduler does with an entry whose hash is gone
    looked_at = looked_at - call('ZREM', K.schedules, id)
  end
  if job and served[job.queue] == nil then served[job.queue] = not only_due or is_served(job.queue, own) end
  if job and served[job.queue] and (only_due or job.status == 'scheduled') then
    local fields, size = read_rq_hash(job.key, NAMES)
    if not only_due and fields.meta and not fields.task and call('HSTRLEN', job.key, 'data') < 4096 then
      fields.data = call('HGET', job.key, 'data') or nil
    end
    rows[#rows + 1], bytes = {id, found[i + 1], fields}, bytes + size
  end
end
return cmsgpack.pack({now, looked_at, #found == 2 * PAGE or bytes > MOST_BYTES, cursor, rows})
