#!lua flags=no-writes
-- Reads a page of rq-scheduler's store, without canceled jobs and the schedules that Lanework wrote. It goes by a
-- cursor, so that no entry is missed because others leave meanwhile.
-- Input: ARGV[1] is the cursor.
-- Output: msgpack of {now, the next cursor, {{id, score, queue, meta or false if it is long}, ...}}.
-- Errors: none.
-- include jobs/_record

local MOST_META_BYTES = 16384

local page, rows = call('ZSCAN', K.schedules, ARGV[1], 'COUNT', 250), {}
for i = 1, #page[2], 2 do
  local job = load(page[2][i])
  if job and job.status ~= 'canceled' and call('HEXISTS', job.key, 'cron') == 0 then
    local is_long = call('HSTRLEN', job.key, 'meta') > MOST_META_BYTES
    local meta = not is_long and (call('HGET', job.key, 'meta') or '')
    rows[#rows + 1] = {job.id, page[2][i + 1], job.queue, meta}
  end
end
return cmsgpack.pack({now, page[1], rows})
