"""The handle on a job that may not have reached Redis yet."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lanework.app import App
from lanework.contrib.outbox.rows import Row, Table
from lanework.queues.jobs.records import Status
from lanework.tasks.job import _PENDING, Job
from lanework.values.errors import InvalidState, JobFailed, JobNotFound, Unavailable

R = TypeVar("R")
T = TypeVar("T")


class HeldJob(Job[R]):
    """Deferred until it is sent, and failed while it is set aside. Once rolled back, it is not found."""

    __slots__ = ("_is_uncommitted", "_tables")

    def __init__(
        self, app: App, job_id: str, tables: Sequence[Table], is_uncommitted: Callable[[], bool]
    ) -> None:
        super().__init__(app, job_id)
        self._tables, self._is_uncommitted = tables, is_uncommitted

    def status(self) -> Status:
        if self._is_uncommitted():
            return Status.DEFERRED
        return self._ask(super().status, lambda row: Status.FAILED if row.set_aside else Status.DEFERRED)

    def _look(self, reader: str, is_first: bool = False) -> R:
        if self._is_uncommitted():
            raise InvalidState(
                f"Job {self.id} cannot start until its transaction commits. Wait for its result after that."
            )

        def unsent(row: Row) -> Any:
            if row.set_aside:
                raise JobFailed(self.id, f"Job {self.id} is set aside in the outbox. {row.refusal}")
            return _PENDING

        look = super()._look
        return self._ask(lambda: look(reader, is_first), unsent)

    def _real_id(self) -> str:
        def unsent(row: Row | None) -> Status:
            raise InvalidState(f"Job {self.id} is still in the outbox, where only its status can be read.")

        if self._is_uncommitted():
            unsent(None)
        self._ask(super().status, unsent)
        return super()._real_id()

    def _ask(self, of_redis: Callable[[], T], of_row: Callable[[Row], T]) -> T:
        try:
            return of_redis()
        except (JobNotFound, Unavailable):
            rows = [row for table in self._tables for row in table.matching((), (self.id,))]
        # Without a row, it may have been sent between the two looks.
        return of_row(rows[0]) if rows else of_redis()
