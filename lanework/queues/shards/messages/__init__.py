"""What crosses from one shard to another."""
