"""What a run writes as it goes: steps, checkpoints and progress."""
