-- The log lines that failed runs left, for a task with `keep_log_lines`.
-- The job's field `logs` is msgpack of {{when the run ended in microseconds, its lines}, ...}, the newest first.
-- Invariant: the field is small, counts in `extra_bytes`, and is erased with the job's arguments.
-- include history/_memory
-- include jobs/_job

-- Call this in the script that records the run, so that the two have the same time.
local function keep_log_lines(job, lines)
  local MOST_BYTES = 8192 -- workers/logs/kept_lines.py sends no more for one run.
  if not has_spare_memory() then return end
  local earlier, extra_bytes = unpack(call('HMGET', job.key, 'logs', 'extra_bytes'))
  local runs, size = {{now * 1000 + time[2] % 1000, lines}}, #lines
  for _, run in ipairs(unpacked(earlier) or {}) do
    size = size + (type(run) == 'table' and type(run[2]) == 'string' and #run[2] or MOST_BYTES)
    if size > MOST_BYTES then break end
    runs[#runs + 1] = run
  end
  local packed = cmsgpack.pack(runs)
  local bytes = math.max(uint(extra_bytes) + #packed - #(earlier or ''), 0)
  set_common_metadata(job, 'logs', packed, 'extra_bytes', format('%d', bytes))
end
