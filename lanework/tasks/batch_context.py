"""Which batches gather the jobs that are enqueued here and now."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lanework.values.errors import InvalidState

if TYPE_CHECKING:
    from lanework.app import App
    from lanework.queues.enqueue.prepared import Prepared


@dataclass
class BatchContext:
    """One `with app.batch(...)`: that of its `filler`, or of a job in the batch that adds more."""

    app: App
    batch_id: str | None
    """None where a job that runs again has found its batch ended. Its jobs then go in as ordinary ones."""
    outer: BatchContext | None
    filler: str | None = None
    digest: str = ""
    """What the running job knows the batch by, if it was given no id."""
    added_by: str | None = None
    is_over: bool = False
    """An asyncio task that was started inside the block can outlive it."""

    def chain(self) -> Iterator[BatchContext]:
        """The blocks that are still open, innermost first."""
        block: BatchContext | None = self
        while block:
            if not block.is_over:
                yield block
            block = block.outer


current_batch: ContextVar[BatchContext | None] = ContextVar("lanework_gathering", default=None)


def with_batches(app: App, options: dict[str, Any]) -> dict[str, Any]:
    """The options of a job that is being sent now. One from an outbox was enqueued earlier, elsewhere."""
    innermost = current_batch.get()
    if innermost is None or "receipt" in options:
        return options
    for block in innermost.chain():
        if block.app is app and block.added_by:
            options = options | {"added_by": block.added_by}
        elif block.app is app and block.batch_id:
            options = options | {"batches": [*options.get("batches", ()), block.batch_id]}
    return options


def holdable(app: App, prepared: Prepared[Any]) -> Prepared[Any]:
    """Refuses a job that an outbox cannot hold until its transaction commits."""
    if with_batches(app, {}):
        raise InvalidState(
            f"Cannot enqueue {prepared.task} in a batch from inside a database transaction: the batch could "
            "complete before the job is sent. Enqueue it after the commit."
        )
    if "after" in prepared.options:
        raise InvalidState(
            f"Cannot enqueue {prepared.task} with after= inside a database transaction: Redis could refuse "
            "the wait once the transaction has committed. Enqueue it after the commit."
        )
    return prepared
