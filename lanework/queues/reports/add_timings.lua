#!lua flags=allow-oom
-- Adds a consumer's histograms to each task's totals, and to the current slot of each period.
-- K.timings, and K.timing_slot of '<period>:<position in its ring>', map a task to msgpack of two histograms.
-- A histogram maps a bucket's number to its count, and -1 to the sum. A slot's field '\n' has its start.
-- Input: ARGV[1] = msgpack of {a token that makes a repeated call harmless, {{period, a slot's milliseconds,
--   its slots}, ...}, {task = its two histograms}}.
-- Output: 1.
-- Errors: none.
-- include scripting/_base

local MOST_TASKS, REMEMBERED_TOKENS = 1000, 200
local token, periods, tasks = unpack(cmsgpack.unpack(ARGV[1]))

if call('LPOS', K.timing_tokens, token) then return 1 end
call('LPUSH', K.timing_tokens, token)
call('LTRIM', K.timing_tokens, 0, REMEMBERED_TOKENS - 1)

local function add_to(key, task, histograms)
  local packed = call('HGET', key, task)
  if not packed and call('HLEN', key) > MOST_TASKS then return end
  local earlier, sums = unpacked(packed) or {}, {}
  for i, histogram in ipairs(histograms) do
    local sum = type(earlier[i]) == 'table' and earlier[i] or {}
    for bucket, count in pairs(histogram) do sum[bucket] = (tonumber(sum[bucket]) or 0) + count end
    sums[i] = sum
  end
  call('HSET', key, task, cmsgpack.pack(sums))
end

local keys = {K.timings}
for _, period in ipairs(periods) do
  local name, length, slots = unpack(period)
  local number = floor(now / length)
  local key, start = K.timing_slot .. format('%s:%d', name, number % slots), format('%d', number * length)
  if call('HGET', key, '\n') ~= start then
    call('UNLINK', key)
    call('HSET', key, '\n', start)
  end
  keys[#keys + 1] = key
end
for task, histograms in pairs(tasks) do
  for _, key in ipairs(keys) do add_to(key, task, histograms) end
end
return 1
