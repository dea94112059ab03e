"""What runs: the supervisor, its children and the scheduler."""
