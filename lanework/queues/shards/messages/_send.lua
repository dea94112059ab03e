-- What a script does about something that another shard has: it sends that shard a message.
-- A reference is '<name>@<address>', followed by any flags. The address is a number that a caller or a message gave.
-- K.messages is a stream for each address, and K.addressees has the addresses for which any are waiting.
-- Invariant: a message is written by the script that causes it, and shards/messages/receive.lua acts on it once,
-- in the order in which it was sent.
-- include scripting/_base

local sent_to = {}

-- Returns the name, the address and the flags. Nothing for a plain name.
local function split_reference(reference)
  if KEYS[2] then return string.match(reference, '^(.*)@(%d+)(%l*)$') end
end

-- Give false for a value that is missing, as nil would end the message.
local function send(address, ...)
  call('XADD', K.messages .. address, '*', 'm', cmsgpack.pack({...}))
  if not sent_to[address] then call('SADD', K.addressees, address) end
  sent_to[address] = true
end

-- Sends {kind, name, ...} to the reference's shard, and returns true. For a plain name it does nothing.
local function send_about(reference, kind, ...)
  local name, address = split_reference(reference)
  if name then send(address, kind, name, ...) end
  return name ~= nil
end
