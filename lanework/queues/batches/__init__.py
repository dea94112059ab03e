"""Batches, and jobs that wait for other jobs."""
