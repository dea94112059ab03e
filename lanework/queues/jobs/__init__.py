"""Reading jobs, and the Lua that changes one job's record."""
