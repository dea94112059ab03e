-- What RQ's clients and its dashboard read of a job that has ended: its stream of results.
-- Invariants:
--   The stream of a job from RQ's clients counts towards the history's size.
--   Any other job has one only while it is a dead letter.
-- include history/_attempts
-- include history/_memory
-- include imports/_rq_ready

local function rq_result_entry(job, kind, field, value)
  local worker = call('HGET', job.key, 'worker_name') or ''
  local entry = {'type', kind, 'worker_name', worker, value ~= '' and field or nil, value ~= '' and value or nil}
  redis.pcall('XADD', K.results .. job.id, 'MAXLEN', 10, '*', unpack(entry))
  increase(job, 'extra_bytes', 4400 + #value) -- what Redis needs for the smallest stream
end

local function rq_finished(job, rq_result)
  -- If a producer used the id again during the run, that call has yet to run.
  local f = call('HMGET', job.key, 'adopted', 'created_at')
  if f[1] ~= f[2] then
    push_rq_job(job.queue, job.id)
  else
    rq_result_entry(job, 1, 'return_value', rq_result)
  end
end

-- RQ reads an error as base64 of zlib. Lua has neither, and zlib allows a block that is not compressed.
local function encode_for_rq(text)
  local low, high = 1, 0
  for i = 1, #text do
    low = (low + string.byte(text, i)) % 65521
    high = (high + low) % 65521
  end
  local zlib = '\120\1\1' .. struct.pack('<HH', #text, 65535 - #text) .. text .. struct.pack('>HH', high, low)
  local digits = {string.byte('ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/', 1, -1)}
  return (string.gsub(zlib, '..?.?', function(three)
    local a, b, c = string.byte(three, 1, 3)
    local bits = a * 65536 + (b or 0) * 256 + (c or 0)
    return string.char(digits[floor(bits / 262144) + 1], digits[floor(bits / 4096) % 64 + 1],
      b and digits[floor(bits / 64) % 64 + 1] or 61, c and digits[bits % 64 + 1] or 61)
  end))
end

local function rq_failed(job, failure)
  if get_metadata(job, 'stock') then
    local text = failure[3] ~= '' and failure[3] or exc_info_of(failure)
    return rq_result_entry(job, 2, 'exc_string', encode_for_rq(#text > 65535 and failure[1] or text))
  end
  if not has_spare_memory() then return end
  -- Redis gives a new stream 4 KB to grow into, and a copy only what it needs.
  local scratch, text = K.results .. '#new', shown_by_rq(string.sub(exc_info_of(failure), 1, 300))
  if #text >= 300 then text = string.gsub(text, '[\192-\255][\128-\191]*$', '') .. '...' end -- whole characters only
  try('XADD', scratch, '*', 'type', 2, 'exc_string', encode_for_rq(text))
  try('COPY', scratch, K.results .. job.id, 'REPLACE')
  call('DEL', scratch)
end

-- A job that was refused on import has no lane or key yet, so a retry imports it again.
local function rq_retried(job)
  push_rq_job(job.queue, job.id)
  call('HSET', job.key, 'status', 'queued', 'enqueued_at', timestamp(), 'counted', '1')
  call('HDEL', job.key, 'phase', 'refused', 'unknown_since', 'ended_at', 'exc_info')
end
