"""What happens between `enqueue` and Redis: hooks, transactions, batches, and waiting for room."""
