"""What workers tell Redis about themselves and their tasks."""
