"""Read models for the CLI, the web page, metrics and alerts.

Each does bounded work however many jobs there are, changes nothing, and holds no job's arguments or result.
"""
