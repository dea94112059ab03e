-- Removing the record of a job's runs. Plain jobs need this part alone.
-- include base

-- Call this before the job's hash goes.
local function forget_attempts(id)
  call('UNLINK', K.attempts .. id)
end
