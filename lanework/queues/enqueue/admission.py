"""Offering new jobs to Redis, and what a running job that enqueues must know."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.history.memory import MemoryUse
from lanework.queues.jobs.records import Status, status_of
from lanework.queues.operations import Operation, Request, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.shared_calls.sending import ALONE, LARGEST_ITEM
from lanework.queues.shared_calls.shared_calls import SharedCalls
from lanework.queues.subject import Subject
from lanework.values.errors import LaneworkError, RedisFull, Unavailable

ProducerKind = Literal["outside", "bulk", "follow-up", "promised"]
"""Decides how close to full Redis may be: see history/_memory.lua."""

_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


class SenderStopped(Exception):
    """The running job that made the call is canceled, or has lost its claim. Nothing was written."""


@dataclass(slots=True)
class Admitted:
    """Jobs are admitted in order, up to the first that is refused."""

    count: int
    alive_at: int
    """A time on Redis's clock before which none of them had ended."""
    duplicates: Mapping[int, str] | None = None
    """For each position whose idempotency key had a job already, that job's id."""
    refusal: LaneworkError | None = None
    has_key_moved: bool = False
    """The refusal says only that the job's key now belongs on another shard."""


@dataclass(frozen=True)
class Deadlock:
    """`jobs` cannot start while the caller holds this lane, or its slot of this queue or limit."""

    kind: Literal["lane", "queue", "limit"]
    name: str
    jobs: int
    holders: int


class Admission(Subject):
    """A `sender` is `<job id> <claim's token>` for a running job, and "" for any other producer."""

    def __init__(self, client: Client, memory: MemoryUse) -> None:
        super().__init__(client)
        self._memory = memory
        self._shared = SharedCalls(client, self._offer_each)

    @operation
    def offer(
        self,
        jobs: Sequence[Prepared[Any]],
        ids: Sequence[str],
        sender: str,
        kind: ProducerKind,
        first_try: float = 0,
    ) -> Operation[Admitted]:
        """To repeat a call whose reply was lost, give the monotonic time of its `first_try`."""
        if (
            len(jobs) != 1
            or kind != "outside"
            or sender
            or first_try
            or not (_is_on_a_loop() and _may_share(jobs[0]))
        ):
            return self._offer(jobs, ids, sender, kind, first_try)
        return self._offer_shared(jobs[0], ids[0])

    def _offer_shared(self, job: Prepared[Any], job_id: str) -> Operation[Admitted]:
        admitted: Admitted = yield self._shared.request((job, job_id))
        return admitted

    def _offer_each(self, offers: Sequence[tuple[Prepared[Any], str]]) -> Operation[list[Admitted]]:
        """The jobs have different callers, so one that is refused must not hold back those behind it."""
        jobs, ids = zip(*offers)  # noqa: B905  (a keyword makes zip much slower)
        together = yield from self._offer(jobs, ids, "", "outside")
        if len(offers) == 1:
            return [together]
        alive_at, duplicates = together.alive_at, together.duplicates or {}
        each = [Admitted(1, alive_at) for _ in range(together.count)]
        for position, job_id in duplicates.items():
            each[position].duplicates = {0: job_id}
        for job, job_id in offers[together.count :]:
            # A call of its own would not know that the job may have run, unless it has a key.
            is_unsure = isinstance(together.refusal, Unavailable) and "idempotency_key" not in job.options
            unsure = self._refusal(job, b"unsure", job_id.encode()) if is_unsure else None
            each.append(Admitted(0, alive_at, None, unsure) if unsure else ALONE)
        return each

    def _offer(
        self,
        jobs: Sequence[Prepared[Any]],
        ids: Sequence[str],
        sender: str,
        kind: ProducerKind,
        first_try: float = 0,
    ) -> Operation[Admitted]:
        args: list[str | bytes] = [sender, kind]
        for arguments in map(job_arguments, jobs, ids):
            args += arguments
        # Not through `_script`, which would cost each enqueue another call.
        request = Request(
            scripts.run,
            scripts.arun,
            self._client,
            "enqueue/enqueue",
            *args,
            confirm=True,
            mark_repeat=True,
            first_try=first_try,
            # A job from an outbox is safe in its table, so a commit need not wait for a failover.
            patient=not (jobs and "receipt" in jobs[0].options),
        )
        try:
            reply = yield request
        except RedisFull:
            reply = yield from self._memory.repeat_with_room(request, is_follow_up=kind == "follow-up")

        alive_at, count, duplicates, *refusal = reply
        admitted = Admitted(count, alive_at)
        if duplicates:
            admitted.duplicates = dict(zip(duplicates[::2], map(text, duplicates[1::2]), strict=True))
        if refusal:
            if refusal[0] == b"stop":
                raise SenderStopped
            admitted.refusal = self._refusal(jobs[count], *refusal)
            admitted.has_key_moved = refusal[0] == b"key moved"
        return admitted

    def _refusal(self, job: Prepared[Any], reason: bytes, detail: bytes | int) -> LaneworkError:
        error = refusal_error(job, reason, detail)
        if type(error) is Unavailable:
            error.url = self._client.safe_url
        return error

    @operation
    def statuses(self, ids: Sequence[str]) -> Operation[list[Status]]:
        """Of jobs that were admitted. One that is gone has finished, and left the history."""
        keys = (Key.job.under(self._client.prefix, job_id) for job_id in ids)
        rows = yield from self._pipeline.requests([("HMGET", key, "phase", "status") for key in keys])
        return [status_of(*row) if row and any(row) else Status.FINISHED for row in rows]

    @operation
    def must_stop(self, sender: str, *, patient: bool = False) -> Operation[bool]:
        """Whether the job is canceled or has lost its claim. Redis answers this even when it is full."""
        return bool((yield self._script("enqueue/check_sender", sender, retry=patient, patient=patient)))

    @operation
    def find_deadlock(self, sender: str, full_queue: str) -> Operation[Deadlock | None]:
        """For a job that waits for room in `full_queue`, or in Redis's memory if that is ""."""
        if not (found := (yield self._script("enqueue/find_deadlock", sender, full_queue, retry=False))):
            return None
        kind, name, jobs, holders = found
        return Deadlock(cast(Any, text(kind)), text(name), jobs, holders)


def _is_on_a_loop() -> bool:
    """Only coroutines share their enqueues, so other callers go straight to Redis."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _may_share(job: Prepared[Any]) -> bool:
    """A job from an outbox does not wait for a failover, and one with parents may take Redis long."""
    return len(job.payload) <= LARGEST_ITEM and not ("receipt" in job.options or "after" in job.options)


def job_arguments(job: Prepared[Any], job_id: str) -> tuple[str | bytes, ...]:
    """One job as the scripts take it."""
    options = _to_json(job.options) if job.options else ""
    return job_id, job.queue, job.task, job.payload, job.lane or "", options
