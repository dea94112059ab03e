"""What consistent data is: checking it, and repairing it."""
