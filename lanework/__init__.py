"""A Redis task queue whose jobs keep their order through retries and crashes."""
