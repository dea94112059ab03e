"""One app across a Redis Cluster: routing, and the messages between shards. See docs/architecture.md."""
