"""Enqueueing: one job, or a stream of them in portions."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from lanework.queues.connection.client import FullOnRepeat
from lanework.queues.enqueue.admission import Admitted, ProducerKind, SenderStopped
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation
from lanework.tasks.app_state import AppState
from lanework.tasks.enqueueing.batch_context import batch_options, current_batch
from lanework.tasks.enqueueing.deadlock import DeadlockCheck
from lanework.tasks.enqueueing.full_redis import pause_for_room, waiting_for_room
from lanework.tasks.enqueueing.new_job import NewJobHook
from lanework.tasks.job import Job
from lanework.tasks.run import RunControl, current_control, running
from lanework.values.durations import Duration, seconds
from lanework.values.errors import (
    InvalidState,
    InvalidValue,
    LaneworkError,
    QueueClosed,
    QueueFull,
    RedisFull,
    Unavailable,
)

R = TypeVar("R")

EnqueueHook = Callable[[Sequence[Prepared[Any]], Sequence[str]], AbstractContextManager[object]]
"""Gets some jobs and their ids, wraps their sending, and may add to their options first."""
Sent: TypeAlias = tuple[list[Job[R]], LaneworkError | None]
"""The jobs that Redis accepted, and why it refused the next if it did."""

# One call occupies Redis for a few milliseconds at most.
_PORTION_JOBS, _PORTION_BYTES = 200, 2 * 1024 * 1024
_SHARDED_PORTION_JOBS = 1000  # It is split between the shards, and small calls cost Redis more.
_BYTES_PER_PARENT = _PORTION_BYTES // 500
_ROOM_CHECK_SECONDS = 0.05
# A run that enqueues more than this does so in bulk, and leaves the last of Redis's memory to other jobs.
_FOLLOW_UP_BYTES, _BYTES_PER_JOB = 32 * 1024, 600


class Transactions(Protocol):
    """A database that writes jobs to its outbox whenever they are enqueued inside a transaction."""

    def is_open(self) -> bool:
        """Whether the calling thread is inside a transaction."""

    def refuse_if_hidden(self) -> None:
        """Raise if the calling thread has a transaction that its event loop hides from `is_open`."""

    def write(self, prepared: Iterable[Prepared[Any]]) -> list[Job[Any]]:
        """Store the jobs in that transaction, to be sent when it commits."""


class Producer:
    """Its methods are operations. Each layer adds one thing to the next.

    `submit` writes to the outbox inside a transaction, `enqueue` waits for room, `send` runs the hooks, and
    `deliver` calls Redis.
    """

    def __init__(self, app: AppState) -> None:
        self.hooks: list[EnqueueHook] = []
        self.new_job_hooks: list[NewJobHook] = []
        self.transactions: Transactions | None = None
        self.outbox_senders: list[Callable[[list[str]], None]] = []
        """Each sends the rows that an outbox has for these lanes, so that no new job overtakes them."""
        self.app = app

    def submit(self, prepared: Prepared[R]) -> Operation[Job[R]]:
        if self.transactions:
            return self._submit_with_database(prepared)
        # Only a caller that is itself a running job waits for room, so the others skip that loop.
        return self.enqueue(prepared) if running.get() else self._send_one(prepared)

    def submit_many(self, stream: Iterable[Prepared[R]], wait: Duration | None) -> Operation[list[Job[R]]]:
        patience = None if wait is None else seconds(wait, "wait", allow_zero=True)
        jobs = (yield from self.try_outbox(stream)) if self.transactions else None
        return (yield from self.enqueue_many(stream, patience)) if jobs is None else jobs

    def enqueue(self, prepared: Prepared[R]) -> Operation[Job[R]]:
        return waiting_for_room(self.app, partial(self._send_one, prepared))

    def enqueue_many(self, stream: Iterable[Prepared[R]], wait: float | None) -> Operation[list[Job[R]]]:
        jobs: list[Job[R]] = []
        read_portion = partial(next, portions(stream, self._portion_jobs), None)
        # Under Django a lazy stream may query the database, which async code must not do on the event loop.
        may_query = self.transactions and not isinstance(stream, Sequence)
        try:
            while portion := (yield self.app.database_call(read_portion)) if may_query else read_portion():
                yield from self._send_all(portion, jobs, wait)
        except Exception as error:
            if isinstance(error, LaneworkError):
                error.accepted = len(jobs)
            unsure = isinstance(error, Unavailable) and error.job_id
            error.add_note(
                f"enqueue_many had stored {len(jobs)} jobs before this."
                + (f" Up to {self._portion_jobs()} more may have been stored." if unsure else "")
            )
            raise
        return jobs

    def send(self, portion: Sequence[Prepared[R]], ids: Sequence[str]) -> Operation[Sent[R]]:
        if self.hooks or self.outbox_senders:
            return self._send_inside_hooks(portion, ids)
        return self.deliver(portion, ids, current_control())

    def deliver(
        self, portion: Sequence[Prepared[R]], ids: Sequence[str], control: RunControl | None = None
    ) -> Operation[Sent[R]]:
        """`control` is that of the running job whose own enqueue this is."""
        app, store = self.app, self.app.store
        if app.queues or current_batch.get():
            portion = self.with_context(portion)
        sender = control.sender(store.client.url) if control else ""
        kind = self.kind(len(portion)) if running.get() else "outside"
        began = time.monotonic()
        try:
            try:
                admitted = yield from store.admission.offer.requests(portion, ids, sender, kind)
            except FullOnRepeat as error:
                repeat = partial(store.admission.offer.requests, portion, ids, sender, kind, began)
                admitted = yield from self._resolve_doubt(error, repeat)
        except RedisFull:
            raise
        except Unavailable as error:
            message = f"{error} If the job was accepted, its id is {ids[0]}."
            raise Unavailable(message, ids[0], error.url) from None
        except SenderStopped:
            assert control
            control.stop()

        if control:
            control.note_enqueue(portion[0])
            control.enqueued += sum(_BYTES_PER_JOB + len(each.payload) for each in portion[: admitted.count])
        jobs: list[Job[R]] = [
            Job(app, job_id, False, True, admitted.alive_at, each.task)
            for job_id, each in zip(ids[: admitted.count], portion)  # noqa: B905  (a keyword makes zip slower)
        ]
        if admitted.duplicates:
            for position, job_id in admitted.duplicates.items():
                jobs[position] = Job(app, job_id, duplicate=True, seen=True, task=portion[position].task)
        return jobs, admitted.refusal

    def in_transaction(self) -> Operation[bool]:
        return bool(self.transactions and (yield self.app.database_call(self.transactions.is_open)))

    @contextmanager
    def run_hooks(self, portion: Sequence[Prepared[R]], ids: Sequence[str]) -> Iterator[list[Prepared[R]]]:
        """Runs the enqueue hooks around a block. They change copies, as a Prepared may be enqueued again."""
        copies = [prepared.with_options({}) for prepared in portion]
        with ExitStack() as stack:
            for hook in self.hooks:
                stack.enter_context(hook(copies, ids))
            yield copies

    def send_older_rows(self, portion: Sequence[Prepared[Any]]) -> Operation[None]:
        if lanes := [key for prepared in portion if (key := prepared.order_key)]:
            for send_lanes in self.outbox_senders:
                yield self.app.database_call(send_lanes, lanes)

    def with_context(self, portion: Sequence[Prepared[R]]) -> list[Prepared[R]]:
        """The jobs, with the options that come from their queues and from the batches that are open."""
        in_batches, queues, jobs = batch_options(self.app), self.app.queues, []
        for prepared in portion:
            # A job from an outbox was enqueued earlier and elsewhere, so it joins no batch.
            added = in_batches if in_batches and "receipt" not in prepared.options else None
            if added and "needs" in added:
                raise InvalidState(
                    f"Cannot enqueue {prepared.task} straight to Redis inside a batch that waits for a "
                    "transaction. Enqueue it in that transaction too."
                )
            if (queue := queues.get(prepared.queue)) and queue.max_waiting:
                added = (added or {}) | {"max_waiting": queue.max_waiting}
            jobs.append(prepared.with_options(added) if added else prepared)
        return jobs

    def kind(self, jobs: int) -> ProducerKind:
        control = current_control()
        if not control or not control.sender(self.app.store.client.url):
            return "outside"
        return "bulk" if control.enqueued + jobs * _BYTES_PER_JOB > _FOLLOW_UP_BYTES else "follow-up"

    def _submit_with_database(self, prepared: Prepared[R]) -> Operation[Job[R]]:
        jobs = yield from self.try_outbox([prepared])
        return jobs[0] if jobs else (yield from self.enqueue(prepared))

    def try_outbox(self, stream: Iterable[Prepared[R]]) -> Operation[list[Job[R]] | None]:
        """None if the caller is in no transaction."""
        jobs: list[Job[R]] | None = yield self.app.database_call(self._write_if_in_transaction, stream)
        if jobs is None and self.transactions:
            self.transactions.refuse_if_hidden()
        return jobs

    def _write_if_in_transaction(self, stream: Iterable[Prepared[R]]) -> list[Job[R]] | None:
        return self.transactions.write(stream) if self.transactions and self.transactions.is_open() else None

    def _send_one(self, prepared: Prepared[R]) -> Operation[Job[R]]:
        jobs, refusal = yield from self.send((prepared,), (self.app.store.id_for(prepared),))
        if refusal:
            raise refusal
        return jobs[0]

    def _portion_jobs(self) -> int:
        return _SHARDED_PORTION_JOBS if self.app.store.has_shards() else _PORTION_JOBS

    def _send_all(
        self, portion: list[Prepared[R]], jobs: list[Job[R]], wait: float | None
    ) -> Operation[None]:
        """Adds to `jobs` as it goes, and waits up to `wait` each time that a queue is full."""
        full_since, at_once, deadlock = None, len(portion), DeadlockCheck(self.app.store)

        def send_some() -> Operation[Sent[R]]:
            nonlocal at_once
            some = portion[:at_once]
            at_once = 1  # If Redis is full, there may be room for one job where there is none for all.
            answer = yield from self.send(some, self.app.store.ids_for(some))
            at_once = 2 * len(some)
            return answer

        while portion:
            sent, refusal = yield from waiting_for_room(self.app, send_some)
            jobs += sent
            portion = portion[len(sent) :]
            if sent or full_since is None:
                full_since, deadlock = time.monotonic(), DeadlockCheck(self.app.store)
            if refusal is None or (sent and isinstance(refusal, RedisFull)):  # That shard may get room.
                continue
            waited = time.monotonic() - full_since
            if not isinstance(refusal, QueueFull) or (wait is not None and waited >= wait):
                raise refusal
            if cause := (yield from deadlock.cause(waited, portion[0].queue)):
                raise QueueFull(f"Queue {portion[0].queue!r} is at its max_waiting. {cause}")
            if not sent:
                yield pause_for_room(_ROOM_CHECK_SECONDS)

    def _send_inside_hooks(self, portion: Sequence[Prepared[R]], ids: Sequence[str]) -> Operation[Sent[R]]:
        jobs: list[Job[R]] = []
        refusal = None
        try:
            with self.run_hooks(portion, ids) as copies:
                yield from self.send_older_rows(copies)
                jobs, refusal = yield from self.deliver(copies, ids, current_control())
                if refusal:
                    raise refusal  # for the hooks to see
        except LaneworkError as error:
            if error is not refusal and not isinstance(error, QueueFull | QueueClosed):
                raise
            return jobs, error
        return jobs, refusal

    def _resolve_doubt(
        self, doubt: FullOnRepeat, repeat: Callable[[], Operation[Admitted]]
    ) -> Operation[Admitted]:
        """A try whose reply was lost may have written. So a job waits for room, and repeats that call."""

        def attempt() -> Operation[Admitted]:
            try:
                return (yield from repeat())
            except FullOnRepeat as error:
                raise RedisFull(str(error)) from None

        if current_control():
            with suppress(RedisFull):
                return (yield from waiting_for_room(self.app, attempt))
        raise doubt


def portions(
    stream: Iterable[Prepared[R]], most_jobs: Callable[[], int] = lambda: _PORTION_JOBS
) -> Iterator[list[Prepared[R]]]:
    """As many jobs as one call to Redis takes. No portion is empty."""
    portion: list[Prepared[R]] = []
    size, most = 0, most_jobs()
    try:
        for prepared in stream:
            if type(prepared) is not Prepared:
                raise InvalidValue(
                    f"enqueue_many takes task.prepare(...) calls, not {type(prepared).__name__}."
                )
            portion.append(prepared)
            size += len(prepared.payload)
            if "after" in prepared.options:
                size += _BYTES_PER_PARENT * len(prepared.options["after"])
            if len(portion) == most or size >= _PORTION_BYTES:
                yield portion
                portion, size, most = [], 0, most_jobs()
    except Exception:
        if portion:  # Everything before the bad item is stored, so that `accepted` is that item's position.
            yield portion
        raise
    if portion:
        yield portion
