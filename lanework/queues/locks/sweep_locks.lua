#!lua flags=allow-oom
-- Removes what dead holders and waiters left of locks that nobody has asked for since.
-- Returns 1 if there may be more to remove.
-- include locks/_locks

return sweep_locks(100) and 1 or 0
