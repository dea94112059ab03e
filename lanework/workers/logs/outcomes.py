"""Logs how each run ended, once Redis has recorded that, and reports dead letters to Sentry."""

import contextlib
import logging
from typing import Any, NamedTuple, Self

from lanework.queues.claims.values import Claim, Ending, Outcome, OutcomeDetails, RunFailure
from lanework.workers import chunks
from lanework.workers.failures import traceback_text
from lanework.workers.logs import exceptions, sentry
from lanework.workers.logs.line_batch import LineBatch
from lanework.workers.logs.records import emit, log

_EVENTS = {
    Ending.FINISH: (logging.INFO, "finished"),
    Ending.RETRY: (logging.WARNING, "failed, will retry"),
    Ending.DEAD: (logging.ERROR, "dead letter"),
    Ending.SNOOZE: (logging.INFO, "snoozed"),
    Ending.WAIT: (logging.INFO, "waiting"),
    Ending.UNKNOWN_TASK: (logging.WARNING, "cannot run here, will be offered again"),
    Ending.CRASH: (logging.WARNING, "caught in a crash, will run again"),
    Ending.REQUEUE: (logging.INFO, "requeued"),
    Ending.SPLIT: (logging.WARNING, "failed, will retry in smaller chunks"),
}
_LABELLED_EVENTS: dict[str | None, tuple[int, str]] = {
    "checkpoint": (logging.INFO, "paused at a checkpoint"),
    "requeued": (logging.WARNING, "cut off, will run again"),
    "outage": (logging.WARNING, "could not reach Redis, will run again"),
}
_NO_FAILURE = RunFailure("", "")


class ErrorReport(NamedTuple):
    """What a failed run leaves for the log and for Sentry. Its error refers to none of the job's frames."""

    error: BaseException | None = None
    scope: sentry.JobScope | None = None

    @classmethod
    def of(
        cls, error: BaseException, outcome: Outcome, scope: sentry.JobScope | None, timed_out: bool
    ) -> Self:
        if not (failure := failure_of(outcome)).error:
            return cls()
        scope = scope if outcome.ending is Ending.DEAD else None
        with contextlib.suppress(Exception):  # An exception's own code may run as it is read.
            if scope:
                scope.note_ending(error)
            if timed_out:
                return cls(exceptions.timeout_at(error, failure.message), scope)
            exceptions.drop_frames(error)
            return cls(error, scope)
        return cls(None, scope)

    def pack(self) -> tuple[Any, Any]:
        """As plain values, for another process."""
        error = scope = None
        with contextlib.suppress(Exception):
            error = None if self.error is None else exceptions.pack(self.error)
            scope = self.scope and self.scope.pack()
        return error, scope

    @classmethod
    def unpack(cls, error: Any, scope: Any) -> Self:
        with contextlib.suppress(Exception):
            return cls(error and exceptions.unpack(error), scope and sentry.JobScope.unpack(scope))
        return cls()


NO_REPORT = ErrorReport()


def failure_of(outcome: Outcome) -> RunFailure:
    """One that came from another process is a plain list."""
    return RunFailure(*(outcome.details or {}).get("failure") or _NO_FAILURE)


def log_outcome(
    claim: Claim,
    outcome: Outcome,
    report: ErrorReport = NO_REPORT,
    *,
    refused: bool = False,
    canceled: bool = False,
    batch: LineBatch | None = None,
) -> None:
    details: OutcomeDetails = outcome.details or {}
    for item, own in chunks.own_outcomes(claim, outcome) if "items" in details and not refused else ():
        log_outcome(item, own, batch=batch)
    level, words = _LABELLED_EVENTS.get(details.get("label")) or _EVENTS[outcome.ending]
    failure = failure_of(outcome) if details and not canceled else _NO_FAILURE
    error = report.error if failure.error else None
    if canceled:
        level, words, details = logging.INFO, "canceled", {}
    elif outcome.ending is Ending.REQUEUE and not (outcome.microseconds or details):
        level = logging.DEBUG  # it never started
    elif refused:
        level, words = logging.WARNING, "ended after losing its claim, so nothing was recorded"
    elif "result_error" in details:
        level, failure = logging.WARNING, RunFailure("", details["result_error"])
    elif outcome.ending is Ending.DEAD:
        sentry.report_dead_letter(claim, failure, error, report.scope)
    if not log.isEnabledFor(level):
        return
    fields: dict[str, object] = {
        "task": claim.task,
        "job_id": claim.job_id,
        "lane": claim.lane,
        "subject": claim.metadata.subject,
        "correlation_id": claim.metadata.correlation_id,
        "attempt": claim.metadata.failures + 1,
        "ms": round(outcome.microseconds / 1000, 1),
        "next_in": round(details["delay"] / 1000, 1) if "delay" in details else None,
        "error": failure.error or None,
        "detail": failure.message or None,
    }
    if claim.metadata.chunk:
        fields["chunk"] = claim.metadata.chunk
    unshown: dict[str, object] = {"outcome": words, "queue": claim.queue}
    if batch:
        if level == batch.LEVEL and failure is _NO_FAILURE:
            batch.add(words, fields, unshown)
            return
        batch.flush()
    emit(level, words, fields, unshown, error, traceback_text(failure))


def log_refusal(claim: Claim, failure: RunFailure) -> None:
    """For a job from an RQ client that became a dead letter as it was imported."""
    log_outcome(claim, Outcome(Ending.DEAD, claim.job_id, claim.token, details={"failure": failure}))
