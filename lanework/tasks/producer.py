"""Enqueueing: one job, or a stream of them in chunks."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from lanework.queues.connection.client import FullOnRepeat
from lanework.queues.enqueue.admission import Admitted, ProducerKind, SenderStopped
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.enqueue.prepared import new_id as new_id
from lanework.tasks.batch_context import with_batches
from lanework.tasks.deadlock import DeadlockCheck
from lanework.tasks.full_redis import Pausing, complete, waiting_for_room
from lanework.tasks.job import Job
from lanework.tasks.run import Host, current_host
from lanework.values.errors import InvalidValue, LaneworkError, QueueClosed, QueueFull, RedisFull, Unavailable

if TYPE_CHECKING:
    from lanework.app import App

R = TypeVar("R")

# One call holds Redis for a few milliseconds at most.
_CHUNK_JOBS, _CHUNK_BYTES = 200, 2 * 1024 * 1024
_BYTES_PER_PARENT = _CHUNK_BYTES // 500
_ROOM_CHECK_SECONDS = 0.05
# A run that enqueues more than this does so in bulk, and leaves the last of Redis's memory to other jobs.
_FOLLOW_UP_BYTES, _BYTES_PER_JOB = 32 * 1024, 600


def enqueue_one(app: App, prepared: Prepared[R]) -> Job[R]:
    # Only a job waits for room, so other callers are spared the cost of a generator.
    return complete(enqueueing_one(app, prepared)) if current_host() else _send_one(app, prepared)


def enqueue_many(app: App, stream: Iterable[Prepared[R]], wait: float | None) -> list[Job[R]]:
    return complete(enqueueing_many(app, stream, wait))


def enqueueing_one(app: App, prepared: Prepared[R]) -> Pausing[Job[R]]:
    return waiting_for_room(app, lambda: _send_one(app, prepared))


def _send_one(app: App, prepared: Prepared[R]) -> Job[R]:
    jobs, refusal = send(app, (prepared,), (new_id(),))
    if refusal:
        raise refusal
    return jobs[0]


def enqueueing_many(app: App, stream: Iterable[Prepared[R]], wait: float | None) -> Pausing[list[Job[R]]]:
    jobs: list[Job[R]] = []
    try:
        for chunk in chunks(stream):
            yield from _send_all(app, chunk, jobs, wait)
    except Exception as error:
        if isinstance(error, LaneworkError):
            error.accepted = len(jobs)
        unsure = isinstance(error, Unavailable) and error.job_id
        error.add_note(
            f"enqueue_many had stored {len(jobs)} jobs before this."
            + (f" Up to {_CHUNK_JOBS} more may have been stored." if unsure else "")
        )
        raise
    return jobs


def send(
    app: App, chunk: Sequence[Prepared[R]], ids: Sequence[str]
) -> tuple[list[Job[R]], LaneworkError | None]:
    """One call to Redis. Returns the jobs that it accepted, and why it refused the next if it did."""
    if not app.enqueue_hooks:
        return deliver(app, chunk, ids, current_host())
    jobs: list[Job[R]] = []
    refusal = None
    try:
        with hooks(app, chunk, ids) as copies:
            jobs, refusal = deliver(app, copies, ids, current_host())
            if refusal:
                raise refusal  # for the hooks to see
    except LaneworkError as error:
        if error is not refusal and not isinstance(error, QueueFull | QueueClosed):
            raise
        return jobs, error
    return jobs, refusal


@contextmanager
def hooks(app: App, chunk: Sequence[Prepared[R]], ids: Sequence[str]) -> Iterator[list[Prepared[R]]]:
    """Runs the enqueue hooks around a block. They change copies, as a Prepared may be enqueued again."""
    copies = [replace(prepared, options=prepared.options.copy()) for prepared in chunk]
    with ExitStack() as stack:
        for hook in app.enqueue_hooks:
            stack.enter_context(hook(copies, ids))
        yield copies


def as_sent(app: App, prepared: Prepared[R]) -> Prepared[R]:
    options = with_batches(app, prepared.options)
    if (queue := app.queues.get(prepared.queue)) and queue.max_waiting:
        options = options | {"max_waiting": queue.max_waiting}
    if "callback_of" in options:
        options = options | {"producer": _producer_kind(app, 1)}
    return prepared if options is prepared.options else prepared.with_options(options)


def deliver(
    app: App, chunk: Sequence[Prepared[R]], ids: Sequence[str], host: Host | None = None
) -> tuple[list[Job[R]], LaneworkError | None]:
    """As `send`, without the enqueue hooks. `host` is that of the running job whose own enqueue this is."""
    sender, kind = host.sender(app.store.client.url) if host else "", _producer_kind(app, len(chunk))
    try:
        admitted = _offer(app, [as_sent(app, prepared) for prepared in chunk], ids, sender, kind)
    except RedisFull:
        raise
    except Unavailable as error:
        raise Unavailable(
            f"{error} If the job was accepted, its id is {ids[0]}.", ids[0], error.url
        ) from None
    except SenderStopped:
        assert host
        host.stop()
    if host:
        host.enqueued += sum(_BYTES_PER_JOB + len(prepared.payload) for prepared in chunk[: admitted.count])

    jobs: list[Job[R]] = [Job(app, i, False, True, admitted.alive_at) for i in ids[: admitted.count]]
    for position, job_id in (admitted.duplicates or {}).items():
        jobs[position] = Job(app, job_id, True, True)
    return jobs, admitted.refusal


def _offer(app: App, *args: Any) -> Admitted:
    """A try whose reply was lost may have written. So a job that then waits for room repeats that call."""
    offer, began = app.store.admission.offer, time.monotonic()
    try:
        return offer(*args)
    except FullOnRepeat as error:
        if not current_host():
            raise
        in_doubt = error

    def repeat() -> Admitted:
        try:
            return offer(*args, first_try=began)  # type: ignore[misc]
        except FullOnRepeat as error:
            raise RedisFull(str(error)) from None

    try:
        return complete(waiting_for_room(app, repeat))
    except RedisFull:
        raise in_doubt from None


def _producer_kind(app: App, jobs: int) -> ProducerKind:
    host = current_host()
    if not host or not host.sender(app.store.client.url):
        return "outside"
    return "bulk" if host.enqueued + jobs * _BYTES_PER_JOB > _FOLLOW_UP_BYTES else "follow-up"


def chunks(stream: Iterable[Prepared[R]]) -> Iterator[list[Prepared[R]]]:
    chunk: list[Prepared[R]] = []
    size = 0
    try:
        for prepared in stream:
            if type(prepared) is not Prepared:
                raise InvalidValue(
                    f"enqueue_many takes task.prepare(...) calls, not {type(prepared).__name__}."
                )
            chunk.append(prepared)
            size += len(prepared.payload) + _BYTES_PER_PARENT * len(prepared.options.get("after", ()))
            if len(chunk) == _CHUNK_JOBS or size >= _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
    except Exception:
        # Everything before the bad item is stored, so that `accepted` is that item's position.
        yield chunk
        raise
    yield chunk


def _send_all(app: App, chunk: list[Prepared[R]], jobs: list[Job[R]], wait: float | None) -> Pausing[None]:
    full_since, at_once, deadlock = None, len(chunk), DeadlockCheck(app)

    def send_some() -> tuple[list[Job[R]], LaneworkError | None]:
        nonlocal at_once
        some = chunk[:at_once]
        at_once = 1  # If Redis is full, there may be room for one job where there is none for all.
        answer = send(app, some, [new_id() for _ in some])
        at_once = 2 * len(some)
        return answer

    while chunk:
        sent, refusal = yield from waiting_for_room(app, send_some)
        jobs += sent
        chunk = chunk[len(sent) :]
        if sent or full_since is None:
            full_since, deadlock = time.monotonic(), DeadlockCheck(app)
        if refusal is None:
            continue
        if not isinstance(refusal, QueueFull) or (wait is not None and time.monotonic() - full_since >= wait):
            raise refusal
        if cause := deadlock.cause(time.monotonic() - full_since, chunk[0].queue):
            raise QueueFull(f"Queue {chunk[0].queue!r} is at its max_waiting. {cause}")
        if not sent:
            yield _ROOM_CHECK_SECONDS
