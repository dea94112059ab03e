"""Reading what Redis holds about one job. No field is trusted to be well formed."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from lanework.queues.connection.keys import Key
from lanework.queues.jobs.result_waiters import ResultWaiter, ResultWaiters
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.replies import pairs, plain_name
from lanework.queues.scripting.scripts import number, text
from lanework.queues.steps.waits import FailedWait, PendingWait, pending_names, wait_of
from lanework.queues.subject import Subject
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
_INFO_FIELDS = (*_OTHERS, *_TEXTS, *_ENDING, *_TIMES, *_COUNTS, "subqueue", "waits", "handled")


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


class Jobs(Subject):
    _waiters: ResultWaiters | None = None

    def new_waiter(self, job_id: str) -> ResultWaiter:
        """A forked child has none of its parent's threads, and so starts afresh."""
        if not (self._waiters and self._waiters.pid == os.getpid()):
            self._waiters = ResultWaiters(self._client)
        return self._waiters.add(job_id)

    @operation
    def find(self, job_id: str) -> Operation[Found | Missing]:
        return self._find(("jobs/read_job",), job_id)

    @operation
    def await_result(self, job_id: str, reader: str, since: int) -> Operation[Found | Missing]:
        """One look by a caller that waits for the result, which Redis then keeps for some seconds.

        `reader` is the caller's token, or "" if it looks only once. Redis also spares the jobs that have
        ended after `since`.
        """
        fields = ("result", "task", "result_error", "error", "message", "reason", "erased", "watched")
        return self._find(("jobs/await_job", reader, str(since)), job_id, *fields)

    @operation
    def watch(self, job_id: str, reader: str) -> Operation[JobInfo | Missing]:
        """One look by a caller that follows the job, which Redis then keeps as for `await_result`."""
        reply = yield self._script("jobs/await_job", reader, 0, job_id, *_INFO_FIELDS)
        if isinstance(reply, bytes):
            job_id = text(reply)
            reply = yield self._script("jobs/await_job", reader, 0, job_id, *_INFO_FIELDS)
        match reply:
            case [_, values]:
                info = _info(job_id, dict(zip(_INFO_FIELDS, values, strict=True)), None)
                is_timed = info.status is Status.SCHEDULED
                return ((yield from self.infos.requests([job_id])) or [info])[0] if is_timed else info
            case [_]:
                return JobInfo(job_id, Status.FINISHED, Phase.FINISHED)
        return Missing(number(reply))

    @operation
    def remove_reader(self, job_id: str, reader: str) -> Operation[None]:
        key = Key.readers.under(self._client.prefix, (yield from self.real_id.requests(job_id)))
        yield self._command("ZREM", key, reader, retry=False)

    @operation
    def real_id(self, job_id: str) -> Operation[str]:
        """An id that an outbox gave out stands for an earlier job, if it proved a duplicate of that one.

        A debounced job's id stands for the job that has replaced it.
        """
        reply = yield self._script("jobs/read_job", job_id, "phase")
        return text(reply) if isinstance(reply, bytes) else job_id

    @operation
    def info(self, job_id: str) -> Operation[JobInfo]:
        return read_info(self, job_id)

    @operation
    def infos(self, ids: Sequence[str]) -> Operation[list[JobInfo]]:
        """Ids without a job are left out."""
        prefix = self._client.prefix
        rows = yield from self._pipeline.requests(
            [("HMGET", Key.job.under(prefix, i), *_INFO_FIELDS) for i in ids]
        )
        found = {
            job_id: dict(zip(_INFO_FIELDS, row, strict=True))
            for job_id, row in zip(ids, rows, strict=True)
            if row and any(row)
        }
        delayed = [i for i, f in found.items() if status_of(f["phase"], f["status"]) is Status.SCHEDULED]
        scores = yield from self._pipeline.requests(
            [("ZSCORE", Key.scheduled.under(prefix, text(found[i]["origin"])), i) for i in delayed]
        )
        due = {
            i: moment(float(score))
            for i, score in zip(delayed, scores, strict=True)
            if score and float(score) != ENDLESS
        }
        return [_info(job_id, fields, due.get(job_id)) for job_id, fields in found.items()]

    @operation
    def fields(self, ids: Sequence[str], names: Sequence[str]) -> Operation[list[list[bytes | None]]]:
        keys = (Key.job.under(self._client.prefix, job_id) for job_id in ids)
        rows = yield from self._pipeline.requests([("HMGET", key, *names) for key in keys])
        return [row or [None] * len(names) for row in rows]

    @operation
    def payloads(self, ids: Sequence[str]) -> Operation[list[bytes | None]]:
        """Each job's encoded call, or None where there is none."""
        return self._pipeline.requests([("HGET", Key.job.under(self._client.prefix, i), "data") for i in ids])

    @operation
    def steps(self, job_id: str) -> Operation[list[StepInfo]]:
        (fields,) = yield from self._pipeline.requests(
            [("HGETALL", Key.steps.under(self._client.prefix, job_id))]
        )
        return [_step(text(name), record) for name, record in pairs(fields)]

    def _find(self, script: tuple[str, ...], job_id: str, *fields: str) -> Operation[Found | Missing]:
        reply = yield self._script(*script, job_id, "phase", "status", *fields)
        if is_duplicate := isinstance(reply, bytes):  # the id of the job that this one proved a duplicate of
            reply = yield self._script(*script, reply, "phase", "status", *fields)
        match reply:
            case [now, [phase, status, result, *texts, watched]]:
                is_watched = bool(watched) and not is_duplicate
                return Found(now, status_of(phase, status), True, is_watched, result, *map(text, texts))
            case [now, [phase, status]]:
                return Found(now, status_of(phase, status))
            case [now]:
                return Found(now, Status.FINISHED, has_record=False)
        return Missing(number(reply))


def read_info(jobs: Any, job_id: str) -> Operation[JobInfo]:
    """`jobs` is a `Jobs`, or that of an app with shards."""
    infos: list[JobInfo] = yield from jobs.infos.requests([job_id])
    if not infos and isinstance((yield from jobs.find.requests(job_id)), Missing):
        raise not_found(job_id)
    return infos[0] if infos else JobInfo(job_id, Status.FINISHED, Phase.FINISHED)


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


def _info(job_id: str, f: dict[str, bytes | None], due_at: datetime | None) -> JobInfo:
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


def _step(name: str, record: bytes) -> StepInfo:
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
