-- Idempotency keys, and the receipts of outboxes. A key is known by a digest of the task's name and the key's text.
-- Invariant: a key has one owner at most, from when that job is admitted until it is canceled, or until the key
-- expires after the job has finished.
--
-- Until the job finishes, K.idempotency maps the digest to '<id> <fingerprints of the arguments>'. Two smaller records
-- (history/_expiring_records.lua) then replace that: 'k<digest>' has the same facts, and 'j<id>' says that it finished.
-- An id that is too long for a record stays in K.idempotency, as every id did in format 1. There '#<id>' maps back to
-- the digest, and K.idempotency_expiry says when both expire.
-- include jobs/_job
-- include history/_expiring_records

local function key_digest(task, key)
  return string.sub(redis.sha1hex(task .. '\n' .. key), 1, 32)
end

-- By the hex digits of a fingerprint, an id and a digest: how to pack them as numbers of 12 digits at most.
local PACKED = {[24] = '>I6I6', [26] = '>I6I6I1', [32] = '>I6I6I4'}

-- Takes an even number of hex digits. The usual lengths are packed in one step.
local function to_bytes(hex)
  local sub, form = string.sub, PACKED[#hex]
  if not form then return (string.gsub(hex, '..', function(pair) return string.char(tonumber(pair, 16)) end)) end
  return struct.pack(form, tonumber(sub(hex, 1, 12), 16), tonumber(sub(hex, 13, 24), 16), tonumber(sub(hex, 25), 16))
end

-- Stores hex digits and UUIDs as bytes, which halves their size. The first byte says what kind of text it was.
local function compact(text)
  local is_uuid = #text == 36 and string.find(text, '^........%-....%-....%-....%-')
  local hex = is_uuid and string.gsub(text, '%-', '', 4) or text
  if #hex % 2 == 1 or not string.find(hex, '^[0-9a-f]*$') then return 't' .. text end
  return (is_uuid and 'u' or 'x') .. to_bytes(hex)
end

local function expanded(bytes)
  local kind, text = string.sub(bytes, 1, 1), string.sub(bytes, 2)
  if kind == 't' then return text end
  text = format(string.rep('%02x', #text), string.byte(text, 1, -1))
  return kind == 'x' and text or (string.gsub(text, '^(........)(....)(....)(....)', '%1-%2-%3-%4-'))
end

local function recorded_owner(digest)
  return string.match(call('HGET', K.idempotency, digest) or '', '^([^ ]+) (.*)')
end

-- The id and fingerprint of the job that has this key, if any.
local function key_owner(digest)
  local id, fingerprint = recorded_owner(digest)
  if id then
    local expiry = call('ZSCORE', K.idempotency_expiry, id)
    if expiry and is_unexpired(tonumber(expiry)) or not expiry and call('EXISTS', K.job .. id) == 1 then
      return id, fingerprint
    end
  end
  local record = bucket_count() > 0 and get_record('kx' .. to_bytes(digest))
  local id_ends = record and string.byte(record)
  if id_ends then return expanded(string.sub(record, 2, id_ends)), expanded(string.sub(record, id_ends + 1)) end
end

local FINGERPRINT_DIGITS = 24

-- A call has one fingerprint or a few, joined: see values/typed/fingerprints.py.
local function share_a_fingerprint(taken, given)
  for i = 1, #given, FINGERPRINT_DIGITS do
    if string.find(taken, string.sub(given, i, i + FINGERPRINT_DIGITS - 1), 1, true) then return true end
  end
end

-- Returns the id of the job that has this key, if any, and whether its arguments conflict with these options.
local function check_key(digest, options)
  if options.owned_by then return unpack(options.owned_by) end -- A job on another shard has it.
  local owner, fingerprint = key_owner(digest)
  local differs = owner and options.fingerprint and fingerprint ~= ''
    and not share_a_fingerprint(fingerprint, options.fingerprint .. table.concat(options.equivalents or {}))
  return owner, differs and not options.keep_first
end

-- Whether a job with a key has finished. This outlasts its place in the history.
local function has_finished(id)
  return get_record('j' .. compact(id)) or is_unexpired(tonumber(call('ZSCORE', K.idempotency_expiry, id)) or 0)
end

local function take_key(digest, id, options)
  -- Producers of format 1 compare the whole text with their only fingerprint.
  local equivalents = options.equivalents and not is_older_format and table.concat(options.equivalents) or ''
  call('HSET', K.idempotency, digest, id .. ' ' .. (options.fingerprint or '') .. equivalents)
end

local function free_key(digest, id)
  if recorded_owner(digest) == id then call('HDEL', K.idempotency, digest) end
end

local function keep_in_full(name, value, milliseconds)
  call('HSET', K.idempotency, '#' .. name, value)
  call('ZADD', K.idempotency_expiry, format('%d', now + milliseconds), name)
end

local function keep_key(digest, id, milliseconds)
  local owner, fingerprint = recorded_owner(digest)
  local short = compact(id)
  local record = owner == id and #short < 255 and string.char(#short + 1) .. short .. compact(fingerprint)
  if record and put_record('kx' .. to_bytes(digest), record, milliseconds) then
    put_record('j' .. short, '', milliseconds)
    buffer('HDEL', K.idempotency, digest) -- Until then, it only repeats the record.
  else
    keep_in_full(id, digest, milliseconds)
  end
end

-- An outbox hands out an id before Redis has seen the job, and may send it again much later. A receipt,
-- 'r<id>' or '#@<id>', names the job that the id came to stand for, and expires as a key does.
local RECEIPT_LIFETIME = 86400000

local function receipt_for(id)
  local owner = get_record('r' .. compact(id))
  if owner then return owner == '' and id or expanded(owner) end
  return call('HGET', K.idempotency, '#@' .. id)
end

local function keep_receipt(id, owner, lifetime)
  lifetime = lifetime or RECEIPT_LIFETIME
  -- A worker of format 1 may send the same row, and looks only in K.idempotency.
  if is_older_format or not put_record('r' .. compact(id), owner == id and '' or compact(owner), lifetime) then
    keep_in_full('@' .. id, owner, lifetime)
  end
  return owner
end

-- Returns true if there are more to expire.
local function expire_keys(limit)
  local ids = call('ZRANGE', K.idempotency_expiry, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, limit)
  for _, id in ipairs(ids) do
    free_key(call('HGET', K.idempotency, '#' .. id) or '', id)
    buffer('HDEL', K.idempotency, '#' .. id)
    buffer('ZREM', K.idempotency_expiry, id)
  end
  return expire_records(math.ceil(limit / 30)) or #ids == limit
end
