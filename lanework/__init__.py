"""A Redis task queue that runs each lane's jobs in order, through retries and crashes."""

from lanework.app import App
from lanework.queues.alerts.alert import Alert
from lanework.queues.batches.batches import BatchInfo, BatchState
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.history.attempts import Attempt
from lanework.queues.jobs.records import JobInfo, Status
from lanework.queues.reasons.why import Why
from lanework.tasks.batch import Batch
from lanework.tasks.enqueueing.new_job import NewJob
from lanework.tasks.job import Job
from lanework.tasks.limit import Limit
from lanework.tasks.run import Run, current
from lanework.tasks.task import Task
from lanework.values.backoff import Backoff
from lanework.values.breaker import Breaker
from lanework.values.control_flow import OutcomeUnknown, Permanent, Retry, Snooze
from lanework.values.debounce import Debounce
from lanework.values.errors import (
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
    QueueClosed,
    QueueFull,
    RedisFull,
    ResultExpired,
    SignalTimeout,
    TooLarge,
    Unavailable,
)
from lanework.values.failure import Failure

__all__ = [
    "Alert",
    "App",
    "Attempt",
    "Backoff",
    "Batch",
    "BatchInfo",
    "BatchState",
    "Breaker",
    "ConfigError",
    "CorruptData",
    "Debounce",
    "Failure",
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
    "NewJob",
    "OutcomeUnknown",
    "Permanent",
    "Prepared",
    "QueueClosed",
    "QueueFull",
    "RedisFull",
    "ResultExpired",
    "Retry",
    "Run",
    "SignalTimeout",
    "Snooze",
    "Status",
    "Task",
    "TooLarge",
    "Unavailable",
    "Why",
    "current",
]
