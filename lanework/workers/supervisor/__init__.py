"""A worker's main process, which runs no job."""
