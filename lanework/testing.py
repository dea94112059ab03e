"""A pytest fixture for tasks."""
