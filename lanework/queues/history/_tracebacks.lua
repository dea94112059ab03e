-- Removes the record of a job's runs, which history/_attempts.lua wrote, and the frames that no other job shares.
-- K.tracebacks maps a digest to a traceback's frames, and '#<digest>' to the number of jobs that use them.
-- Invariant: frames are stored for as long as that number is above 0.
-- include scripting/_base

-- A job's last entry lists the frames that it uses, so this works even if an RQ tool has deleted its hash.
local function forget_attempts(id)
  local packed = try('LINDEX', K.attempts .. id, -1)
  if not packed then return end
  local digests = type(packed) == 'string' and (unpacked(packed) or {})[7]
  call('UNLINK', K.attempts .. id)
  for digest in string.gmatch(type(digests) == 'string' and digests or '', '%x+') do
    if add(K.tracebacks, '#' .. digest, -1) <= 0 then call('HDEL', K.tracebacks, digest, '#' .. digest) end
  end
end
