"""Raising the number of shards."""
