#!lua flags=allow-oom
-- Reads the jobs that wait for adoption near the front of a ready list, or a page of the deferred ones.
-- ARGV: the queue, 'queued' or 'deferred', how many deferred ones to skip.
-- Returns msgpack of {entries looked at, {{id, a digest of its created_at, fields}}}.
-- include foreign

local PAGE, MOST_BYTES = 100, 4 * 1024 * 1024
local NAMES = {
  'data', 'meta', 'created_at', 'enqueued_at', 'timeout', 'result_ttl', 'failure_ttl', 'ttl', 'retries_left',
  'retry_intervals', 'enqueue_at_front', 'enqueue_at_front_on_retry', 'dependency_ids', 'allow_dependency_failures',
  'success_callback_name', 'failure_callback_name', 'stopped_callback_name', 'webhooks', 'repeats_left',
  'rate_limit_key', 'direct', 'cron', 'tz', 'due', 'once_at', 'tick_of',
}

local queue, rows, bytes, looked_at = ARGV[1], {}, 0, 0
local ids = ARGV[2] == 'queued' and call('LRANGE', K.queue .. queue, 0, PAGE - 1)
  or call('ZRANGE', K.deferred .. queue, '-inf', LAST_STOCK_SCORE, 'BYSCORE', 'LIMIT', ARGV[3], PAGE)
for _, id in ipairs(ids) do
  if bytes > MOST_BYTES then break end
  local job = load(id)
  looked_at = looked_at + 1
  if job and is_unadopted(job) then
    local fields, size = read_foreign(job.key, NAMES)
    rows[#rows + 1], bytes = {id, redis.sha1hex(fields.created_at or ''), fields}, bytes + size
  end
end
return cmsgpack.pack({looked_at, rows})
