#!lua flags=allow-oom
-- One slice of the work that follows a change in the terms of limits. Returns 1 if there is more.
-- include limits/_terms

return done(enforce_terms() and 1 or 0)
