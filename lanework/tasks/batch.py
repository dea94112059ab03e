"""Batches: jobs that are counted together, with a callback for when they are all done."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self, TypeVar

from lanework.queues.batches.batches import BatchInfo, Opened, Opening
from lanework.queues.enqueue.admission import SenderStopped
from lanework.queues.enqueue.prepared import Prepared, new_id
from lanework.queues.operations import Operation, acomplete, complete, shielded
from lanework.tasks.enqueueing.actions import open_action, seal_action
from lanework.tasks.enqueueing.batch_context import BatchContext, current_batch
from lanework.tasks.enqueueing.full_redis import waiting_for_room
from lanework.tasks.enqueueing.producer import Producer
from lanework.tasks.job import Job
from lanework.tasks.run import current_control, running
from lanework.tasks.workflows.batch_results import BatchReader
from lanework.values.checks import one_of
from lanework.values.durations import Duration
from lanework.values.encoding import codec
from lanework.values.errors import InvalidState, InvalidValue, Unavailable
from lanework.values.names import plain_name

R = TypeVar("R")


class Batch:
    """Made by `app.batch`. Jobs enqueued inside its `with` join it. Leaving without an error seals it."""

    def __init__(
        self,
        producer: Producer,
        id: str | None,
        on_complete: Prepared[Any] | None,
        on_dead: str,
        keep_results: bool,
        on_failure: str,
    ) -> None:
        if on_complete is not None and type(on_complete) is not Prepared:
            raise InvalidValue(f"on_complete takes task.prepare(...), not {type(on_complete).__name__}.")
        if on_complete is not None and "debounce" in on_complete.options:
            raise InvalidValue(
                f"{on_complete.task} is debounced, so it cannot be a batch's callback. "
                "Give on_complete a task that enqueues it."
            )
        if type(keep_results) is not bool:
            raise InvalidValue(f"keep_results takes True or False, not {type(keep_results).__name__}.")
        if keep_results and on_complete is None:
            raise InvalidValue(
                "keep_results=True keeps a batch's results until its callback has ended. Give it on_complete."
            )
        self.id = producer.app.store.new_batch_id() if id is None else plain_name(id, "The batch's id")
        """In a job that runs again, a batch with a callback and no id gets its old id as the `with` opens."""
        self._new_id = self.id if id is None else None
        self._producer, self._app = producer, producer.app
        self._on_complete = on_complete
        self._keep_results = keep_results
        self._on_dead = one_of(on_dead, ("hold", "continue"), "on_dead")
        self._block: BatchContext | None = None
        self._token = ""
        self._on_failure = on_failure
        self._callback_row: Job[Any] | None = None
        self.write_rows: Callable[[list[Prepared[Any]]], Operation[list[Job[Any]] | None]] | None = None
        """An outbox whose transaction Lanework cannot see by itself sets this."""

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def __enter__(self) -> Self:
        return complete(self._enter())

    async def __aenter__(self) -> Self:
        return await acomplete(self._enter())

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        complete(self._exit(error))

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await acomplete(self._exit(error))

    def enqueue_many(self, prepared: Iterable[Prepared[R]], wait: Duration | None = 60) -> list[Job[R]]:
        """`app.enqueue_many` into this batch, for other threads: the `with` covers only its own."""
        if (block := self._block) is None:
            raise InvalidState(f"Batch {self.id!r} takes jobs only while its `with` lasts.")
        with _inside(block):
            return complete(self._producer.submit_many(prepared, wait))

    def info(self) -> BatchInfo:
        return self._app.store.batches.info(self.id)

    def callback(self) -> Job[Any]:
        """The job of `on_complete`. It is `deferred` until the batch completes."""
        return self._callback_row or self._callback_of(self.info())

    def jobs(self) -> Iterator[Job[Any]]:
        """In the order in which they were enqueued. It needs `keep_results=True`."""
        reader = BatchReader(self._app, self.id)
        while page := complete(reader.next_jobs()):
            yield from page

    def results(self, timeout: Duration | None = None, *, return_exceptions: bool = False) -> Iterator[Any]:
        """What `result(timeout)` gives for each of `jobs()`.

        With `return_exceptions`, a job that died or was canceled gives its JobFailed, and does not raise it.
        """
        reader = BatchReader(self._app, self.id)
        while page := complete(reader.next_results(timeout, return_exceptions)):
            yield from page

    def cancel(self) -> bool:
        """Cancel its callback and every job that it waits for. Returns False if it had completed."""
        return self._app.store.batches.cancel(self.id)

    async def ainfo(self) -> BatchInfo:
        return await acomplete(self._app.store.batches.info.requests(self.id))

    async def acallback(self) -> Job[Any]:
        return self._callback_row or self._callback_of(await self.ainfo())

    async def ajobs(self) -> AsyncIterator[Job[Any]]:
        reader = BatchReader(self._app, self.id)
        while page := await acomplete(reader.next_jobs()):
            for job in page:
                yield job

    async def aresults(
        self, timeout: Duration | None = None, *, return_exceptions: bool = False
    ) -> AsyncIterator[Any]:
        reader = BatchReader(self._app, self.id)
        while page := await acomplete(reader.next_results(timeout, return_exceptions)):
            for result in page:
                yield result

    async def acancel(self) -> bool:
        return await acomplete(shielded(self._app.store.batches.cancel.requests(self.id)))

    def _callback_of(self, info: BatchInfo) -> Job[Any]:
        if info.callback_id:
            return Job(self._app, info.callback_id, seen=True)
        raise InvalidState(f"Batch {self.id!r} was started without on_complete.")

    def _enter(self) -> Operation[Self]:
        app, outer = self._app, current_batch.get()
        open_blocks = list(outer.chain()) if outer else []
        if self._block or any(block.batch_id == self.id for block in open_blocks):
            raise InvalidState(f"Batch {self.id!r} is already open here. Enqueue inside that `with`.")
        # Asked as from inside the block, where a transaction that only wraps a test does not count.
        with _inside(BatchContext(app, self.id, outer)):
            is_in_outbox = self.write_rows or (yield from self._producer.in_transaction())
        if is_in_outbox:
            self._block = yield from self._open_in_outbox(outer)
            current_batch.set(self._block)
            return self
        digest = ""
        if self._new_id and self._on_complete and self._sender():
            digest = _digest_of(self._on_complete, depth=len(open_blocks))
        # A job finds its block again by the token, when it enters this same batch a second time.
        token = self._token = (digest and self._token) or new_id()
        self._block = yield from waiting_for_room(app, lambda: self._open(outer, token, digest))
        current_batch.set(self._block)
        return self

    def _open(self, outer: BatchContext | None, token: str, digest: str) -> Operation[BatchContext]:
        opening = self._opening((digest and self._new_id) or self.id, token, digest)
        if opened := (yield from self._send_open(opening)):
            self.id = opened.batch_id
            return BatchContext(self._app, opened.target_id, outer, token, digest)
        # The batch cannot complete while a job of its own runs, and whoever opened it will seal it.
        return BatchContext(self._app, self.id, outer, added_by=opening.caller)

    def _opening(self, batch_id: str, token: str, digest: str) -> Opening:
        caller = run.job_id if (run := running.get()) else ""
        return Opening(batch_id, token, digest, self._on_dead, self._keep_results, caller, self._on_failure)

    def _open_in_outbox(self, outer: BatchContext | None) -> Operation[BatchContext]:
        token = new_id()
        row = yield from self._write_row(open_action(self._opening(self.id, token, ""), self._on_complete))
        self._callback_row = row if self._on_complete else None
        return BatchContext(self._app, self.id, outer, token, rows=[row.id], keeps_order=self._keep_results)

    def _write_row(self, action: Prepared[Any]) -> Operation[Job[Any]]:
        if rows := (yield from (self.write_rows or self._producer.try_outbox)([action])):
            return rows[0]
        raise InvalidState(
            f"The transaction in which batch {self.id!r} was opened has ended before its `with`."
        )

    def _send_open(self, opening: Opening) -> Operation[Opened | None]:
        producer, send = self._producer, self._app.store.batches.open.requests
        if not self._on_complete:
            with _stopping_if_told():
                return (yield from send(opening, self._sender(), None, ""))
        callback_id = self._app.store.id_for(self._on_complete)
        callback = self._on_complete.with_options({"callback_of": opening.batch_id})
        with producer.run_hooks([callback], [callback_id]) as copies, _stopping_if_told():
            yield from producer.send_older_rows(copies)
            callback = producer.with_context(copies)[0].with_options({"producer": producer.kind(1)})
            return (yield from send(opening, self._sender(), callback, callback_id))

    def _exit(self, error: BaseException | None) -> Operation[None]:
        block, self._block = self._block, None
        assert block is not None
        block.is_over = True
        current_batch.set(block.outer)
        if error:
            return self._note_left_open(block, error)
        try:
            for require_sent in block.outbox_members.values():
                yield self._app.database_call(require_sent)
        except Exception as unsent:
            self._note_left_open(block, unsent)
            raise
        if block.rows and block.token:
            yield from self._write_row(seal_action(self.id, block.token, block.rows))
        elif block.token:
            yield from shielded(self._seal(block, block.token))

    def _note_left_open(self, block: BatchContext, error: BaseException) -> None:
        if block.token and not block.rows and block.batch_id == self.id and isinstance(error, Exception):
            remedy = "Let the job run again" if block.digest else "Open it again by its id"
            error.add_note(f"Batch {self.id!r} is left open. {remedy}, or cancel it.")

    def _seal(self, block: BatchContext, token: str) -> Operation[None]:
        try:
            if block.batch_id not in (None, self.id):
                # It filled a spare batch, which gets a callback if a checkpoint showed the work to be new.
                yield from self._open(block.outer, token, block.digest)
            with _stopping_if_told():
                batch_id = block.batch_id or self.id
                yield from self._app.store.batches.seal.requests(
                    batch_id, token, block.digest, self._sender()
                )
        except Unavailable as error:
            error.add_note(f"Batch {self.id!r} may be left open. Open it again by its id to seal it.")
            raise

    def _sender(self) -> str:
        control = current_control()
        return control.sender(self._app.store.client.url) if control else ""


def _digest_of(callback: Prepared[Any], depth: int) -> str:
    """The same in every run and process. It leaves out the options that only describe or time a job."""
    call, options = codec.decode_call(callback.payload), callback.options
    place = (depth, callback.queue, callback.lane, options.get("idempotency_key"), options.get("tenant"))
    positional = codec.fingerprint({str(i): argument for i, argument in enumerate(call.args)})
    arguments = (positional, codec.fingerprint(call.kwargs))
    return codec.fingerprint({"task": call.name, "place": place, "arguments": arguments})


@contextmanager
def _inside(block: BatchContext) -> Iterator[None]:
    token = current_batch.set(block)
    try:
        yield
    finally:
        current_batch.reset(token)


@contextmanager
def _stopping_if_told() -> Iterator[None]:
    try:
        yield
    except SenderStopped:
        control = current_control()
        assert control
        control.stop()
