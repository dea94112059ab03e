"""Reading what Redis holds about one job. No field is trusted to be well formed."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from lanework.queues.connection.keys import Key
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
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
    Phase.PARKED: "held by a limit or a pause",
    Phase.AFTER: "waiting for other jobs",
    Phase.BACKOFF: "backing off",
    Phase.DEAD: "a dead letter",
}
_STATUS_OF_PHASE = {
    Phase.READY: Status.QUEUED,
    Phase.LANE: Status.DEFERRED,
    Phase.PARKED: Status.DEFERRED,
    Phase.AFTER: Status.DEFERRED,
    Phase.DELAYED: Status.SCHEDULED,
    Phase.BACKOFF: Status.SCHEDULED,
    Phase.RUNNING: Status.STARTED,
    Phase.FINISHED: Status.FINISHED,
    Phase.DEAD: Status.FAILED,
    Phase.CANCELED: Status.CANCELED,
}
_STATUSES = {str(name): status for name, status in [*_STATUS_OF_PHASE.items(), *((s, s) for s in Status)]}


@dataclass(frozen=True)
class JobInfo:
    """All about a job but its arguments and result. A stock RQ job has no `phase` until it is adopted."""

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
    failures: int = 0
    crashes: int = 0
    progress: tuple[int, int | None] | None = None
    stopping: bool = False
    """Whether it was canceled or has timed out, and its run has yet to end."""


@dataclass(frozen=True)
class StepInfo:
    name: str
    done: bool


_TEXTS = (
    "task",
    "lane",
    "subject",
    "correlation_id",
    "idempotency_key",
    "tenant",
    "error",
    "message",
    "reason",
)
_TIMES = ("created_at", "started_at", "ended_at")
_OTHERS = (
    "phase",
    "status",
    "origin",
    "worker_name",
    "failures",
    "crashes",
    "progress_done",
    "progress_total",
)
_INFO_FIELDS = (*_TEXTS, *_TIMES, *_OTHERS, "batch", "after", "cancel", "stopping")


@dataclass(frozen=True)
class Missing:
    """There is no such job. No job that ended after `forgotten`, on Redis's clock, has left the history."""

    forgotten: int


class Jobs(Subject):
    def find_fields(
        self, job_id: str, *fields: str, reader: str | None = None, since: int = 0
    ) -> tuple[int, list[bytes | None] | None] | Missing:
        """Redis's time in milliseconds, and the fields, or None once only the idempotency record is left.

        `reader` is the token of a caller that waits for the result, which Redis then keeps for some seconds.
        It is empty for one that looks only once. Redis also spares the jobs that have ended after `since`.
        """
        script = ("jobs/read_job",) if reader is None else ("jobs/await_job", reader, str(since))
        reply = scripts.run(self._client, *script, job_id, *fields)
        if isinstance(reply, bytes):
            reply = scripts.run(self._client, *script, reply, *fields)
        if not isinstance(reply, list):
            return Missing(number(reply))
        return reply[0], reply[1] if len(reply) > 1 else None

    def read_fields(self, job_id: str, *fields: str) -> tuple[int, list[bytes | None] | None]:
        if isinstance(found := self.find_fields(job_id, *fields), Missing):
            raise not_found(job_id)
        return found

    def remove_reader(self, job_id: str, reader: str) -> None:
        self._client.call(
            "ZREM", Key.readers.under(self._client.prefix, self.real_id(job_id)), reader, retry=False
        )

    def real_id(self, job_id: str) -> str:
        """An id that an outbox handed out stands for an earlier job, if it proved a duplicate of that one."""
        reply = scripts.run(self._client, "jobs/read_job", job_id, "phase")
        return text(reply) if isinstance(reply, bytes) else job_id

    def info(self, job_id: str) -> JobInfo:
        infos = self.infos([job_id])
        if infos:
            return infos[0]
        self.read_fields(job_id, "phase")
        return JobInfo(job_id, Status.FINISHED, Phase.FINISHED)

    def infos(self, ids: list[str]) -> list[JobInfo]:
        """Ids without a job are left out."""
        replies = self._client.pipeline(
            [("HMGET", Key.job.under(self._client.prefix, job_id), *_INFO_FIELDS) for job_id in ids]
        )
        found = {
            job_id: dict(zip(_INFO_FIELDS, reply, strict=True))
            for job_id, reply in zip(ids, replies, strict=True)
            if isinstance(reply, list) and any(reply)
        }
        waiting = [
            job_id for job_id, f in found.items() if status_of(f["phase"], f["status"]) is Status.SCHEDULED
        ]
        scores = self._client.pipeline(
            [
                ("ZSCORE", Key.scheduled.under(self._client.prefix, text(found[i]["origin"])), i)
                for i in waiting
            ]
        )
        due = {
            i: moment(float(score))
            for i, score in zip(waiting, scores, strict=True)
            if isinstance(score, bytes)
        }
        return [_info(job_id, fields, due.get(job_id)) for job_id, fields in found.items()]

    def steps(self, job_id: str) -> list[StepInfo]:
        (fields,) = self._client.pipeline([("HGETALL", Key.steps.under(self._client.prefix, job_id))])
        pairs = zip(fields[::2], fields[1::2], strict=True) if type(fields) is list else ()
        return [StepInfo(text(name), record.startswith(b"D")) for name, record in pairs]


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"There is no job {job_id!r}. It may have ended and left the history, or Redis may have lost it."
    )


def phase_of(raw: bytes | None) -> Phase | None:
    return next((phase for phase in Phase if phase == text(raw)), None)


def status_of(phase: bytes | None, status: bytes | None) -> Status:
    return _STATUSES.get(text(phase)) or _STATUSES.get(text(status), Status.QUEUED)


def _info(job_id: str, f: dict[str, bytes | None], due_at: datetime | None) -> JobInfo:
    texts = {name: text(f[name]) or None for name in _TEXTS}
    total = number(f["progress_total"]) if f["progress_total"] else None
    return JobInfo(
        id=job_id,
        status=status_of(f["phase"], f["status"]),
        phase=phase_of(f["phase"]),
        task=texts["task"],
        queue=text(f["origin"]) or None,
        lane=texts["lane"],
        subject=texts["subject"],
        correlation_id=texts["correlation_id"],
        idempotency_key=texts["idempotency_key"],
        tenant=texts["tenant"],
        worker=text(f["worker_name"]) or None,
        error=texts["error"],
        message=texts["message"],
        reason=texts["reason"],
        batch=text(f["batch"]) or None,
        after=tuple(each for each in text(f["after"]).split() if not each.startswith("/")),
        created_at=timestamp(f["created_at"]),
        started_at=timestamp(f["started_at"]),
        ended_at=timestamp(f["ended_at"]),
        due_at=due_at,
        failures=number(f["failures"]),
        crashes=number(f["crashes"]),
        progress=(number(f["progress_done"]), total) if f["progress_done"] else None,
        stopping=f["phase"] == b"running" and bool(f["cancel"] or f["stopping"]),
    )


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
