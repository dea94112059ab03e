"""What is known of a job, and how its stored fields give that. None is trusted to be well formed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from lanework.queues.scripting.replies import plain_name
from lanework.queues.scripting.scripts import number, text
from lanework.queues.steps.waits import FailedWait, PendingWait, pending_names, wait_of
from lanework.values.errors import JobNotFound


class Status(StrEnum):
    """RQ's own values."""

    QUEUED = "queued"
    DEFERRED = "deferred"
    SCHEDULED = "scheduled"
    STARTED = "started"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELED = "canceled"


class Phase(StrEnum):
    """Where a job is, in more detail than its status."""

    READY = "ready"
    LANE = "lane"
    PARKED = "parked"
    AFTER = "after"
    DELAYED = "delayed"
    BACKOFF = "backoff"
    WAITING = "waiting"
    RUNNING = "running"
    FINISHED = "finished"
    DEAD = "dead"
    CANCELED = "canceled"

    @property
    def description(self) -> str:
        """Completes the sentence "The job is ..."."""
        return _PHASE_DESCRIPTIONS.get(self, self.value)


_PHASE_DESCRIPTIONS = {
    Phase.READY: "waiting for a worker",
    Phase.LANE: "waiting in its lane",
    Phase.PARKED: "held by a limit or a pause, or waiting for its chunk",
    Phase.AFTER: "waiting for other jobs",
    Phase.BACKOFF: "backing off",
    Phase.WAITING: "waiting for a time, a signal or a call",
    Phase.DEAD: "a dead letter",
}
_STATUS_OF_PHASE = {
    Phase.READY: Status.QUEUED,
    Phase.LANE: Status.DEFERRED,
    Phase.PARKED: Status.DEFERRED,
    Phase.AFTER: Status.DEFERRED,
    Phase.DELAYED: Status.SCHEDULED,
    Phase.BACKOFF: Status.SCHEDULED,
    Phase.WAITING: Status.SCHEDULED,
    Phase.RUNNING: Status.STARTED,
    Phase.FINISHED: Status.FINISHED,
    Phase.DEAD: Status.FAILED,
    Phase.CANCELED: Status.CANCELED,
}
_PHASES: dict[bytes | None, Phase] = {phase.encode(): phase for phase in Phase}
_STATUSES = {str(name): status for name, status in [*_STATUS_OF_PHASE.items(), *((s, s) for s in Status)]}


@dataclass(frozen=True)
class JobInfo:
    """All about a job but its arguments and result. An RQ job has no `phase` until it is imported."""

    id: str
    status: Status
    phase: Phase | None = None
    task: str | None = None
    queue: str | None = None
    lane: str | None = None
    subject: str | None = None
    correlation_id: str | None = None
    idempotency_key: str | None = None
    tenant: str | None = None
    priority: int = 0
    worker: str | None = None
    error: str | None = None
    message: str | None = None
    reason: str | None = None
    batch: str | None = None
    after: tuple[str, ...] = ()
    """The jobs that it still waits for."""
    created_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    due_at: datetime | None = None
    expires_at: datetime | None = None
    """Until it has started."""
    failures: int = 0
    crashes: int = 0
    progress: tuple[int, int | None] | None = None
    stopping: bool = False
    """Whether it was canceled or has timed out, and its run has yet to end."""
    progress_message: str | None = None
    waits: tuple[str, ...] = ()
    """The names of its sleeps, signals and calls that are pending."""
    handled_by: str | None = None
    """The `on_failure` job, or the caller, that was told of its death. A retry then needs `force`."""


@dataclass(frozen=True)
class StepInfo:
    """A step, or a wait."""

    name: str
    done: bool
    waiting: bool = False
    error: str | None = None
    """What a wait raises, if it has failed."""
    called: str | None = None
    """The id of the job that a call waits for, or that failed."""

    @property
    def description(self) -> str:
        if self.waiting:
            return f"waiting for job {self.called}" if self.called else "waiting"
        if self.error:
            return f"job {self.called} failed" if self.called else "timed out"
        return "done" if self.done else "outcome unknown"


ENDLESS = 1e10
"""The score of a scheduled job that waits with no deadline, as in workflows/_waits.lua."""


_TEXTS = ("task", "lane", "subject", "correlation_id", "idempotency_key", "tenant", "batch")
_ENDING = ("error", "message", "reason", "progress_message")
_TIMES = ("created_at", "started_at", "ended_at")
_COUNTS = ("failures", "crashes", "progress_done", "progress_total")
_OTHERS = ("phase", "status", "origin", "worker_name", "after", "cancel", "stopping", "expires_at")
INFO_FIELDS = (*_OTHERS, *_TEXTS, *_ENDING, *_TIMES, *_COUNTS, "subqueue", "waits", "handled")


@dataclass(frozen=True)
class Missing:
    """There is no such job. No job that ended after `forgotten`, on Redis's clock, has left the history."""

    forgotten: int


@dataclass(frozen=True)
class Found:
    """A job's status at `now`, in milliseconds on Redis's clock. Only `await_result` fills in the rest."""

    now: int
    status: Status
    has_record: bool = True
    """False once only its idempotency record is left."""
    is_watched: bool = False
    """Whether its end will wake the callers that wait for it by this id."""
    result: bytes | None = None
    task: str = ""
    result_error: str = ""
    error: str = ""
    message: str = ""
    reason: str = ""
    erased: str = ""
    """After a result_ttl of 0: "result" if it had a result that is gone too, and otherwise "call"."""


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"There is no job {job_id!r}. It may have ended and left the history, or Redis may have lost it."
    )


def phase_of(raw: bytes | None) -> Phase | None:
    return _PHASES.get(raw)


def status_of(phase: bytes | None, status: bytes | None) -> Status:
    return _STATUSES.get(text(phase)) or _STATUSES.get(text(status), Status.QUEUED)


def priority_of(subqueue: bytes | None) -> int:
    found = re.match(rb"-?\d{1,3}(?= )", subqueue or b"")
    return int(found[0]) if found else 0


def job_info(job_id: str, f: dict[str, bytes | None], due_at: datetime | None) -> JobInfo:
    alike: dict[str, Any] = {name: text(f[name]) or None for name in (*_TEXTS, *_ENDING)}
    alike |= {name: timestamp(f[name]) for name in _TIMES}
    total = number(f["progress_total"]) if f["progress_total"] else None
    expires_at = number(f["expires_at"])
    return JobInfo(
        **alike,
        id=job_id,
        status=status_of(f["phase"], f["status"]),
        phase=phase_of(f["phase"]),
        queue=text(f["origin"]) or None,
        priority=priority_of(f["subqueue"]),
        worker=text(f["worker_name"]) or None,
        after=tuple(plain_name(each) for each in text(f["after"]).split() if not each.startswith("/")),
        due_at=due_at,
        expires_at=moment(expires_at / 1000) if expires_at and f["phase"] != b"running" else None,
        failures=number(f["failures"]),
        crashes=number(f["crashes"]),
        progress=(number(f["progress_done"]), total) if f["progress_done"] else None,
        stopping=f["phase"] == b"running" and bool(f["cancel"] or f["stopping"]),
        waits=pending_names(f["waits"]),
        handled_by=text(f["handled"]) or None,
    )


def step_info(name: str, record: bytes) -> StepInfo:
    match wait_of(record):
        case PendingWait(_, called):
            return StepInfo(name, False, waiting=True, called=called or None)
        case FailedWait(error, job_id):
            return StepInfo(name, False, error=error, called=None if error == "SignalTimeout" else job_id)
    return StepInfo(name, record.startswith(b"D"))


def timestamp(raw: bytes | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text(raw)).replace(tzinfo=UTC)
    except ValueError:
        return None


def moment(seconds: float) -> datetime | None:
    try:
        return datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        return None
