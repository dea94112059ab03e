"""Limits that all shards share."""
