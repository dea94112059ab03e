"""Alerts: `watcher` looks, `rules` decides, and `notifier` delivers to the log, hooks and `webhook`."""
