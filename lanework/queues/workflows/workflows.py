"""Sending signals, and reading what jobs are given of other jobs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.enqueue.admission import ProducerKind, SenderStopped
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.history.memory import MemoryUse
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject
from lanework.values.errors import RedisFull

_RESULTS_AT_ONCE = 200


@dataclass(frozen=True)
class Signal:
    name: str
    value: bytes
    keep_ms: int
    id: str
    """Makes it harmless to send this signal again."""
    is_from_outbox: bool = False


@dataclass(frozen=True)
class StoredResult:
    task: str
    encoded: bytes | None


@dataclass(frozen=True)
class StoredFailure:
    """As workflows/_failure_handlers.lua copied it from a dead letter."""

    job_id: str
    task: str
    payload: bytes
    error: str
    message: str
    steps: Mapping[str, bytes]


class Workflows(Subject):
    def __init__(self, client: Client, memory: MemoryUse) -> None:
        super().__init__(client)
        self._memory = memory

    @operation
    def signal(self, signal: Signal, sender: str = "", kind: ProducerKind = "outside") -> Operation[bool]:
        """Returns False if another value stands. A `sender` is as in `Admission`."""
        fields = signal.name, signal.value, signal.keep_ms, signal.id, "1" if signal.is_from_outbox else ""
        request = self._script(
            "workflows/signal", sender, kind, *fields, confirm=True, patient=not signal.is_from_outbox
        )
        try:
            reply = yield request
        except RedisFull:
            reply = yield from self._memory.repeat_with_room(request, is_follow_up=kind == "follow-up")
        if reply == b"stop":
            raise SenderStopped
        return bool(reply)

    def count_waiting(self, signal: str) -> int:
        return self._pipeline([("ZCARD", Key.signal_waiters.under(self._client.prefix, signal))])[0] or 0

    @operation
    def results(self, ids: Sequence[str]) -> Operation[list[StoredResult | None]]:
        """Of the first of these jobs, and as many more as one call takes. None for one that has no result."""
        rows = yield self._script("workflows/read_results", *ids[:_RESULTS_AT_ONCE])
        return [StoredResult(text(row[0]), row[1]) if row else None for row in rows]

    @operation
    def failure(self, handler_id: str) -> Operation[StoredFailure | None]:
        packed = yield self._command("HGET", Key.job.under(self._client.prefix, handler_id), "failure")
        if not packed:
            return None
        job_id, task, payload, error, message, steps = scripts.unpack(packed)
        results = {text(name): result for name, result in dict(steps).items()}
        return StoredFailure(text(job_id), text(task), payload, text(error), text(message), results)

    @operation
    def pin_parents(self, job: Prepared[Any], job_id: str, unsent: Collection[str]) -> Operation[None]:
        """Raises if Redis would refuse the job for a parent. `unsent` are those that it cannot know yet."""
        request = [job_id, job.options["after"], job.options.get("outputs", ()), [*unsent]]
        if refusal := (yield self._script("workflows/pin_parents", scripts.pack(request), retry=False)):
            raise refusal_error(job, *refusal)
