"""The Store's subjects, spread over the shards."""
