"""Concurrency limits, rates and paused tasks."""
