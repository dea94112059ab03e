"""What the app needs from a database whose transactions can hold jobs back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from lanework.queues.enqueue.prepared import Prepared
    from lanework.tasks.job import Job


class Transactions(Protocol):
    def is_open(self) -> bool:
        """Whether the calling thread is inside a transaction."""

    def hold(self, prepared: Iterable[Prepared[Any]]) -> list[Job[Any]]:
        """Store the jobs in that transaction, to be sent when it commits."""
