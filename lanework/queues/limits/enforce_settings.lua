#!lua flags=allow-oom
-- Does one slice of the work that follows a change in the settings of limits.
-- Input: none.
-- Output: 1 if there is more to do, else 0.
-- Errors: none.
-- include limits/_settings

return done(enforce_settings() and 1 or 0)
