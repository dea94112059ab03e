"""Schedules, in rq-scheduler's store."""
