#!lua flags=allow-oom
-- Removes what dead holders and waiters left of locks that nobody has asked for since.
-- Input: none.
-- Output: 1 if there may be more to remove, else 0.
-- Errors: none.
-- include locks/_locks

return sweep_locks(100) and 1 or 0
