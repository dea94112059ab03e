"""The scheduler: maintenance, cron, rescue and alerts."""
