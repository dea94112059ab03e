"""Admitting new jobs."""
