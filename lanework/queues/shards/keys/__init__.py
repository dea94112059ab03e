"""Idempotency keys whose jobs may be on any shard."""
