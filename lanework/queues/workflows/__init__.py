"""Waits, signals, calls, failure handlers, and results that other jobs are given."""
