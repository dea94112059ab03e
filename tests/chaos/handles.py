"""Asks a job's handle, and writes the answer down."""

from contextlib import suppress

from lanework import JobFailed, JobNotFound, ResultExpired, Unavailable
from tests.chaos.history import Answer, Event, origin_of

_ENDINGS = ("finished", "retry", "dead", "crash", "lapse", "snooze", "checkpoint", "requeued", "outage")
_SHOWN = frozenset({*_ENDINGS, "canceled", "running"})


def read_result(history, result, job):
    """`result()` is to give a job's number. `job` is that number, or its dependent's."""
    try:
        answer = Answer.RIGHT if result() == origin_of(job) else Answer.WRONG
    except (ResultExpired, JobNotFound):
        answer = Answer.GONE
    except JobFailed:
        answer = Answer.FAILED
    history.write(Event.RESULT_RETURNED, answer, job)


def read_attempts(history, handle, job):
    with suppress(Unavailable, JobNotFound):
        shown = sum(attempt.runs for attempt in handle.attempts() if attempt.ending in _SHOWN)
        if handle.info().task:  # Else it left the history meanwhile.
            history.write(Event.ATTEMPTS_READ, job=job, detail=shown)
