"""What an `on_failure` task is told."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Failure:
    """A job that has become a dead letter. `error` is the name of its last error's class."""

    job_id: str
    task: str
    arguments: dict[str, Any] = field(repr=False)
    """By name, with defaults."""
    error: str
    message: str
    steps: dict[str, Any] = field(repr=False)
    """The results of the steps and waits that were done, by name."""
