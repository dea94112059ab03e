"""Lanes, which keep the order of the jobs that share a key."""
