-- The record of what operators did to a job. Its field `actions` has a line for each of the last ten:
-- '<time>\t<action>\t<who, if known>\t<the step, if it was about one>'.
-- Invariant: the field's size counts in the job's `extra_bytes`.
-- include jobs/_job

local function record_action(job, action, who, step)
  local KEPT, earlier, extra_bytes = 10, unpack(call('HMGET', job.key, 'actions', 'extra_bytes'))
  local lines = earlier and split(earlier) or {}
  lines[#lines + 1] = table.concat({now_text, action, who, (string.gsub(step or '', '%c', ' '))}, '\t')
  local text = table.concat(lines, '\n', math.max(#lines - KEPT + 1, 1))
  local bytes = math.max(uint(extra_bytes) + #text - #(earlier or ''), 0)
  set_common_metadata(job, 'actions', text, 'extra_bytes', format('%d', bytes))
end
