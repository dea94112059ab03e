"""An operator's changes to jobs, queues, tasks and limits."""
