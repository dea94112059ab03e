"""Batches: jobs that are counted together, with a callback for when they are all done."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import Context, copy_context
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from lanework.queues.admin.admin import Action
from lanework.queues.connection.client import Client
from lanework.queues.enqueue.admission import job_arguments
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.jobs.records import moment
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.tasks import producer
from lanework.tasks.batch_context import BatchContext, current_batch
from lanework.tasks.full_redis import acomplete, complete, making_room, waiting_for_room
from lanework.tasks.job import Job
from lanework.tasks.run import current_host, running
from lanework.tasks.threads import to_thread
from lanework.values import codec
from lanework.values.checks import one_of
from lanework.values.durations import Duration
from lanework.values.errors import InvalidState, InvalidValue, JobNotFound, Unavailable
from lanework.values.names import plain_name

if TYPE_CHECKING:
    from lanework.app import App

R = TypeVar("R")

_MOST_LISTED = 1000


class BatchState(StrEnum):
    OPEN = "open"
    """Being filled, or left unsealed by an error."""
    SEALED = "sealed"
    COMPLETE = "complete"
    CANCELED = "canceled"


@dataclass(frozen=True)
class BatchInfo:
    """`total` is the sum of the four counts after it."""

    id: str
    state: BatchState
    total: int
    pending: int
    finished: int
    dead: int
    canceled: int
    on_dead: str
    callback_id: str | None
    callback_task: str | None
    created_at: datetime | None
    ended_at: datetime | None

    @property
    def progress(self) -> float:
        """From 0 to 1: the share of its jobs that it no longer waits for."""
        if not self.total:
            return float(self.state is BatchState.COMPLETE)
        return 1 - (self.pending + (self.dead if self.on_dead == "hold" else 0)) / self.total


def list_batches(client: Client, limit: int = 50) -> list[BatchInfo]:
    """Those under way, then those that have ended, each newest first. At most 1,000."""
    return [_info(*row) for row in scripts.run(client, "batches/read_batches", min(limit, _MOST_LISTED))]


def read_batch(client: Client, batch_id: str) -> BatchInfo:
    for row in scripts.run(client, "batches/read_batches", 1, batch_id):
        return _info(*row)
    raise JobNotFound(f"There is no batch {batch_id!r}. Its record goes a day after it has ended.")


def _info(batch_id: bytes, pending: int, dead: bytes | int, *fields: bytes | None) -> BatchInfo:
    state, total, finished, canceled, on_dead, callback_id, callback_task, created, ended = fields
    return BatchInfo(
        id=text(batch_id),
        state=next((each for each in BatchState if each == text(state)), BatchState.OPEN),
        total=number(total),
        pending=pending,
        finished=number(finished),
        dead=number(dead),
        canceled=number(canceled),
        on_dead=text(on_dead),
        callback_id=text(callback_id) or None,
        callback_task=text(callback_task) or None,
        created_at=moment(number(created) / 1000) if created else None,
        ended_at=moment(number(ended) / 1000) if ended else None,
    )


def _digest_of(callback: Prepared[Any], depth: int) -> str:
    """The same in every run and process. It leaves out the options that only describe or time a job."""
    call, options = codec.decode_call(callback.payload), callback.options
    place = (depth, callback.queue, callback.lane, options.get("idempotency_key"), options.get("tenant"))
    positional = codec.fingerprint({str(i): argument for i, argument in enumerate(call.args)})
    arguments = (positional, codec.fingerprint(call.kwargs))
    return codec.fingerprint({"task": call.name, "place": place, "arguments": arguments})


def _inside(block: BatchContext) -> Context:
    context = copy_context()
    context.run(current_batch.set, block)
    return context


class Batch:
    """Made by `app.batch`. Its `with` gathers jobs, and seals the batch unless an exception ends it."""

    def __init__(
        self, app: App, id: str | None, on_complete: Prepared[Any] | None, on_dead: str, keep_results: bool
    ) -> None:
        if on_complete is not None and type(on_complete) is not Prepared:
            raise InvalidValue(f"on_complete takes task.prepare(...), not {type(on_complete).__name__}.")
        if type(keep_results) is not bool:
            raise InvalidValue(f"keep_results takes True or False, not {type(keep_results).__name__}.")
        if keep_results and on_complete is None:
            raise InvalidValue(
                "keep_results=True keeps a batch's results until its callback has ended. Give it on_complete."
            )
        self.id = producer.new_id() if id is None else plain_name(id, "The batch's id")
        """In a job that runs again, a batch with a callback and no id gets its old id as the `with` opens."""
        self._new_id = self.id if id is None else None
        self._app = app
        self._on_complete = on_complete
        self._keep_results = keep_results
        self._on_dead = one_of(on_dead, ("hold", "continue"), "on_dead")
        self._context: BatchContext | None = None
        self._filler = ""

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def __enter__(self) -> Self:
        return self._gather(complete(waiting_for_room(self._app, self._open)))

    async def __aenter__(self) -> Self:
        return self._gather(await acomplete(self._app, waiting_for_room(self._app, self._open)))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if block := self._leave(error):
            self._seal(block)

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if block := self._leave(error):
            await to_thread(self._seal, block)

    def enqueue_many(self, prepared: Iterable[Prepared[R]], wait: Duration | None = 60) -> list[Job[R]]:
        """`app.enqueue_many` into this batch, for other threads: the `with` gathers only its own."""
        if self._context is None:
            raise InvalidState(f"Batch {self.id!r} takes jobs only while its `with` lasts.")
        return _inside(self._context).run(self._app.enqueue_many, prepared, wait)

    def info(self) -> BatchInfo:
        return read_batch(self._app.store.client, self.id)

    def callback(self) -> Job[Any]:
        """The job of `on_complete`. It is `deferred` until the batch completes."""
        if callback_id := self.info().callback_id:
            return Job(self._app, callback_id, seen=True)
        raise InvalidState(f"Batch {self.id!r} was started without on_complete.")

    def cancel(self) -> bool:
        """Cancel its callback and every job that it waits for. Returns False if it had completed."""
        store = self._app.store
        if not scripts.run(store.client, "batches/cancel_batch", self.id, confirm=True):
            return self.info().state is not BatchState.COMPLETE
        # It takes no more jobs now, so these are all.
        with store.selections.new(Action.CANCEL) as selection:
            selection.take(store.listings.batch_jobs(self.id))
            for chunk in selection.chunks():
                scripts.run(store.client, "batches/cancel_batch", self.id, *chunk, confirm=True)
        return True

    async def ainfo(self) -> BatchInfo:
        return await to_thread(self.info)

    async def acallback(self) -> Job[Any]:
        return await to_thread(self.callback)

    async def acancel(self) -> bool:
        return await to_thread(self.cancel)

    def _open(self) -> BatchContext:
        app, outer = self._app, current_batch.get()
        if self._context or (outer and any(block.batch_id == self.id for block in outer.chain())):
            raise InvalidState(f"Batch {self.id!r} is already open here. Enqueue inside that `with`.")
        # Asked as from inside the block, where a transaction that only wraps a test does not count.
        if _inside(BatchContext(app, self.id, outer)).run(app.open_transaction):
            raise InvalidState(
                "A batch cannot be opened inside a database transaction: it would be sealed before its jobs "
                "are sent. Open it after the commit, or enqueue one job that fills it."
            )
        digest = ""
        if self._new_id and self._on_complete and self._sender():
            digest = _digest_of(self._on_complete, depth=len([*outer.chain()]) if outer else 0)
        # A job finds its block again by the token, when it enters this same batch a second time.
        self._filler = (digest and self._filler) or producer.new_id()
        return self._open_in_redis(outer, self._filler, digest)

    def _open_in_redis(self, outer: BatchContext | None, filler: str, digest: str) -> BatchContext:
        app, run = self._app, running.get()
        caller, batch_id = run.job_id if run else "", (digest and self._new_id) or self.id
        args = (digest, batch_id, filler, self._on_dead, "1" if self._keep_results else "", caller)
        if callback := self._on_complete:
            callback = replace(callback, options=callback.options | {"callback_of": batch_id})
            callback_id = producer.new_id()
            with producer.hooks(app, [callback], [callback_id]) as (callback,):
                reply = self._send_open(*args, *job_arguments(producer.as_sent(app, callback), callback_id))
                if reply[0] not in (b"open", b"member"):
                    raise refusal_error(callback, *reply)
        else:
            reply = self._send_open(*args)
        # A job of the batch holds it back by running, and leaves the sealing to whoever is filling it.
        if reply[0] == b"member":
            return BatchContext(app, self.id, outer, added_by=caller)
        self.id = text(reply[1])
        return BatchContext(app, text(reply[2]) or None, outer, filler=filler, digest=digest)

    def _send_open(self, *args: str | bytes) -> Any:
        return making_room(self._app.store.client, lambda: self._send("batches/open_batch", *args))

    def _sender(self) -> str:
        host = current_host()
        return host.sender(self._app.store.client.url) if host else ""

    def _send(self, script: str, *args: str | bytes) -> Any:
        reply = scripts.run(self._app.store.client, script, self._sender(), *args, confirm=True)
        if reply == b"stop" and (host := current_host()):
            host.stop()
        return reply

    def _gather(self, block: BatchContext) -> Self:
        self._context = block
        current_batch.set(block)
        return self

    def _leave(self, error: BaseException | None) -> BatchContext | None:
        """Returns the block, if its batch is to be sealed."""
        block, self._context = self._context, None
        assert block is not None
        block.is_over = True
        current_batch.set(block.outer)
        if block.filler and block.batch_id == self.id and isinstance(error, Exception):
            way_on = "Let the job run again" if block.digest else "Open it again by its id"
            error.add_note(f"Batch {self.id!r} is left open. {way_on}, or cancel it.")
        return block if block.filler and not error else None

    def _seal(self, block: BatchContext) -> None:
        assert block.filler
        try:
            if block.batch_id not in (None, self.id):
                # It filled a spare batch, which gets a callback if a checkpoint showed the work to be new.
                self._open_in_redis(block.outer, block.filler, block.digest)
            self._send("batches/seal_batch", block.digest, block.batch_id or self.id, block.filler)
        except Unavailable as error:
            error.add_note(f"Batch {self.id!r} may be left open. Open it again by its id to seal it.")
            raise
