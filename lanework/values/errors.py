"""What Lanework raises to a caller."""


class LaneworkError(Exception):
    """The base of everything that Lanework raises to a caller."""

    accepted: int | None = None
    """How many jobs `enqueue_many` had stored when it raised this. None elsewhere."""
    is_final = False
    """True where a job that lets it pass becomes a dead letter at once, as a retry would raise it again."""


class _JobError(LaneworkError):
    def __init__(self, job_id: str, message: str) -> None:
        super().__init__(job_id, message)  # both, so that the error can be copied between processes
        self.job_id = job_id
        self.message = message

    def __str__(self) -> str:
        return self.message


class JobFailed(_JobError):
    """The job ended without a result."""


class IdempotencyConflict(_JobError):
    """The idempotency key belongs to the job `job_id`, which has other arguments."""


class JobNotFound(LaneworkError):
    """No job has this id."""


class ResultExpired(LaneworkError):
    """The job finished, but its result is no longer kept."""


class QueueFull(LaneworkError):
    """The queue already holds `max_waiting` jobs."""


class QueueClosed(LaneworkError):
    """The queue accepts no new jobs."""


class LockTimeout(LaneworkError):
    """The lock did not come free in time."""


class SignalTimeout(LaneworkError):
    """The signal did not come in time."""


class LockLost(LaneworkError):
    """The lock's lease ended while it was held, so someone else may have taken it."""


class Unavailable(LaneworkError):
    """Redis did not carry out the call. Where `job_id` is set, that job may have been accepted.

    `url` is that of the Redis that did not answer, without its password. It is None for any other cause.
    """

    def __init__(self, message: str, job_id: str | None = None, url: str | None = None) -> None:
        super().__init__(message)
        self.job_id = job_id
        self.url = url


class RedisFull(Unavailable):
    """Redis has reached its memory limit."""

    waited: bool = False
    """True where a job's own enqueue has waited for room, and given up."""


class ConfigError(LaneworkError, ValueError):
    """A URL, an option or the server is not usable as it is set."""


class InvalidValue(LaneworkError, ValueError):
    """An argument, result or name cannot be stored, or does not fit the task."""


class TooLarge(InvalidValue):
    """A value is past one of the limits on input."""


class CorruptData(LaneworkError):
    """Bytes from Redis or HTTP do not decode."""


class InvalidState(LaneworkError):
    """The job's state does not allow this, such as a retry of a job that is not a dead letter."""
