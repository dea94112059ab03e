"""What a task's author touches: tasks, their options, errors and values."""
