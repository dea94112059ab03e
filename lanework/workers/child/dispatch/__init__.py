"""Claiming jobs for a child, and acknowledging their runs."""
