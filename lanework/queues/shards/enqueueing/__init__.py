"""Sending a new job to its shard, with references to its parents, batches and caller on others."""
