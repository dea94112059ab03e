-- What `call` does when a command fails. scripting/_base.lua includes this.
-- A key that holds the wrong type would fail every script that touches it, so it is moved under K.damaged.
-- There, the sorted set '#keys' has the keys by when they were moved, and the list '#new' those not yet logged.
-- Invariant: a damaged key is moved, not deleted, and only the last 100 are kept.

-- Takes the error of a command, and the command. Returns the command's reply once its keys are out of the way.
-- Any other failure is raised, with the lines that led to it. All is in one function, since every script defines it.
local function recover(failure, ...)
  local MOST_KEPT, command, found = 100, {...}, false
  local name, families = command[1], {H = 'hash', L = 'list', R = 'list', S = 'set', X = 'stream', Z = 'zset'}
  local wanted = (name == 'SET' or name == 'STRLEN') and 'string' or families[string.sub(name, 1, 1)] or 'string'
  local two_keys = {SDIFF = true, SINTER = true, SMOVE = true, LMOVE = true}
  for i = 2, string.find(failure.err, 'WRONGTYPE', 1, true) and (two_keys[name] and 3 or 2) or 0 do
    local key = command[i]
    local held = try('TYPE', key).ok
    -- These sets share a prefix with hashes, so a strange id can name one that is as it should be.
    local suffix = held == 'set' and string.match(key, '[:/](%l+)$')
    local known_sets = {pending = true, dead = true, dependents = true, dependencies = true, executions = true}
    if held ~= wanted and held ~= 'none' and not known_sets[suffix] then
      local short, moved, news = string.sub(key, #P + 1), K.damaged .. '#keys', K.damaged .. '#new'
      found = true
      if try('RENAME', key, K.damaged .. short).err then
        command[i] = K.damaged .. '#none' -- A script that may not write reads it as empty.
      else
        if try('TYPE', moved).ok ~= 'zset' then try('DEL', moved) end
        if try('TYPE', news).ok ~= 'list' then try('DEL', news) end
        redis.call('ZADD', moved, try('TIME')[1], short)
        if redis.call('RPUSH', news, short) > MOST_KEPT then try('LPOP', news) end
        if try('ZCARD', moved) > MOST_KEPT then try('UNLINK', K.damaged .. try('ZPOPMIN', moved)[1]) end
      end
    end
  end
  if found then
    failure = try(unpack(command))
    if type(failure) ~= 'table' or not failure.err then return failure end
  end
  -- Redis has no `debug` library, but `error` puts the position of any level of the stack before its message.
  local callers = {}
  for level = 3, 10 do callers[#callers + 1] = string.match(select(2, pcall(error, '', level)), '^.*:%d+') end
  failure.err = failure.err .. ' (in ' .. name .. ' at ' .. table.concat(callers, ', from ') .. ')'
  error(failure)
end
