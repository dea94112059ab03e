"""Claiming jobs, and acknowledging their runs."""
