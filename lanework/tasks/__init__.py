"""What users hold: Task, Run, Job, Batch, Lock, Limit and Schedules."""
