"""A worker's child process, which claims and runs jobs."""
