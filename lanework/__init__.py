"""A Redis task queue that runs each lane's jobs in order, through retries and crashes."""

from lanework.app import App
from lanework.queues.attempts import Attempt
from lanework.queues.batches import Batch, BatchInfo, BatchState
from lanework.queues.job import Job
from lanework.queues.records import JobInfo, Status
from lanework.tasks.alert import Alert
from lanework.tasks.backoff import Backoff
from lanework.tasks.errors import (
    ConfigError,
    CorruptData,
    IdempotencyConflict,
    InvalidState,
    InvalidValue,
    JobFailed,
    JobNotFound,
    LaneworkError,
    LockLost,
    LockTimeout,
    OutcomeUnknown,
    Permanent,
    QueueClosed,
    QueueFull,
    RedisFull,
    ResultExpired,
    Retry,
    Snooze,
    TooLarge,
    Unavailable,
)
from lanework.tasks.limits import Limit
from lanework.tasks.run import Run, current
from lanework.tasks.task import Prepared, Task

__all__ = [
    "Alert",
    "App",
    "Attempt",
    "Backoff",
    "Batch",
    "BatchInfo",
    "BatchState",
    "ConfigError",
    "CorruptData",
    "IdempotencyConflict",
    "InvalidState",
    "InvalidValue",
    "Job",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "LaneworkError",
    "Limit",
    "LockLost",
    "LockTimeout",
    "OutcomeUnknown",
    "Permanent",
    "Prepared",
    "QueueClosed",
    "QueueFull",
    "RedisFull",
    "ResultExpired",
    "Retry",
    "Run",
    "Snooze",
    "Status",
    "Task",
    "TooLarge",
    "Unavailable",
    "current",
]
