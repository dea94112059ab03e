-- K.idempotency maps a digest of task and key to '<id> <fingerprint of the arguments>'. When the job
-- finishes, '#<id>' maps back to the digest, and K.idempotency_expiry says when both go.
-- include job

local function key_digest(task, key)
  return string.sub(redis.sha1hex(task .. '\n' .. key), 1, 32)
end

local function recorded_owner(digest)
  return string.match(call('HGET', K.idempotency, digest) or '', '^([^ ]+) (.*)')
end

-- The id and fingerprint of the job that has this key, if any.
local function key_owner(digest)
  local id, fingerprint = recorded_owner(digest)
  if not id then return nil end
  local expiry = call('ZSCORE', K.idempotency_expiry, id)
  if expiry and tonumber(expiry) > now or not expiry and call('EXISTS', K.job .. id) == 1 then
    return id, fingerprint
  end
end

local function take_key(digest, id, fingerprint)
  call('HSET', K.idempotency, digest, id .. ' ' .. (fingerprint or ''))
end

local function free_key(digest, id)
  if recorded_owner(digest) == id then call('HDEL', K.idempotency, digest) end
end

local function keep_key(digest, id, milliseconds)
  call('HSET', K.idempotency, '#' .. id, digest)
  call('ZADD', K.idempotency_expiry, format('%d', now + milliseconds), id)
end

-- An outbox hands out an id before Redis has seen the job, and may send it again much later.
-- A receipt names the job that the id came to stand for, and expires as a key does.
local RECEIPT_LIFETIME = 86400000

local function receipt_for(id)
  return call('HGET', K.idempotency, '#@' .. id)
end

local function keep_receipt(id, owner)
  keep_key(owner, '@' .. id, RECEIPT_LIFETIME)
  return owner
end

-- Returns true if there are more to expire.
local function expire_keys(limit)
  local ids = call('ZRANGE', K.idempotency_expiry, '-inf', now_text, 'BYSCORE', 'LIMIT', 0, limit)
  for _, id in ipairs(ids) do
    free_key(call('HGET', K.idempotency, '#' .. id) or '', id)
    batch('HDEL', K.idempotency, '#' .. id)
    batch('ZREM', K.idempotency_expiry, id)
  end
  return #ids == limit
end
