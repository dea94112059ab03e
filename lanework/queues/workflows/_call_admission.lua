-- Admits the job of a `run.call`, whose option `call` is the name of the wait. See workflows/_calls.lua.
-- include enqueue/_admission
-- include workflows/_calls

-- Takes the sender and then what `admit_new` takes, and returns as that does.
local function admit_call(sender, id, queue, task, data, lane, options)
  -- Where there are shards, the producer gives the caller's reference, and has looked for a cycle.
  local caller = options.caller and {id = options.caller} or load(string.match(sender, '^[^ ]*'))
  if not caller then return nil, 'stop', '' end
  local owner = options.idempotency_key and key_owner(key_digest(task, options.idempotency_key))
  local blockers = owner and {owner} or {lane ~= '' and lane_head(lane), unpack(options.after or {})}
  if waits_for_caller(blockers, caller) then return nil, 'call cycle', owner or '' end
  if owner and call('ZCARD', K.callers .. owner) >= MOST_CALLERS then return nil, 'too many callers', owner end
  local admitted, refusal, detail = admit_new(id, queue, task, data, lane, options)
  if admitted then link_call(caller, options.call, admitted, admitted == id) end
  return admitted, refusal, detail
end
