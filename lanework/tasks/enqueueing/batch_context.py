"""Which batches the jobs that are enqueued here and now belong to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from lanework.tasks.app_state import AppState


@dataclass
class BatchContext:
    """One `with app.batch(...)` block."""

    app: AppState
    batch_id: str | None
    """None where a job that runs again has found its batch ended. Its jobs then go in as ordinary ones."""
    outer: BatchContext | None
    token: str | None = None
    """What the block seals its batch with, unless it is in a job of that batch."""
    digest: str = ""
    """What the running job knows the batch by, if it was given no id."""
    added_by: str | None = None
    """The job of the batch that is adding more to it."""
    rows: list[str] | None = None
    """In a transaction: the id of the outbox's row that opens the batch, and then those of its jobs."""
    keeps_order: bool = False
    """Its results are read by position, so none of those rows may overtake another."""
    outbox_members: dict[object, Callable[[], None]] = field(default_factory=dict)
    """Outside one: for each outbox that has jobs for it, a check that raises unless those are sent."""
    is_over: bool = False
    """An asyncio task that was started inside the block can outlive it."""

    def chain(self) -> Iterator[BatchContext]:
        """The blocks that are still open, innermost first."""
        block: BatchContext | None = self
        while block:
            if not block.is_over:
                yield block
            block = block.outer


current_batch: ContextVar[BatchContext | None] = ContextVar("lanework_batch", default=None)


def open_blocks(app: AppState) -> list[BatchContext]:
    innermost = current_batch.get()
    return [block for block in innermost.chain() if block.app is app] if innermost else []


def batch_options(app: AppState) -> dict[str, Any]:
    """The options that put a job in the batches that are open here. They are empty outside any."""
    options: dict[str, Any] = {}
    for block in open_blocks(app):
        if block.added_by:
            options["added_by"] = block.added_by
        elif block.batch_id:
            options.setdefault("batches", []).append(block.batch_id)
        if block.rows:
            options.setdefault("needs", []).append(block.rows[0])
    return options
