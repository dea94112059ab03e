"""Read-only summaries for the CLI, the pages, the metrics and the alerts."""
