"""Running jobs in a process of their own."""
