"""A worker: its supervisor, its child processes, and what the two share."""
