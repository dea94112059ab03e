"""The handle on a job that may not have reached Redis yet."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from lanework.app import App
from lanework.contrib.outbox.rows import Row, Table
from lanework.queues.jobs.records import JobInfo, Status
from lanework.queues.operations import Operation
from lanework.queues.reasons.why import Why
from lanework.tasks.job import PENDING, Job
from lanework.values.errors import InvalidState, JobFailed, JobNotFound, Unavailable

R = TypeVar("R")
T = TypeVar("T")


class OutboxJob(Job[R]):
    """Deferred until it is sent, and failed while it is set aside. Once rolled back, it is not found."""

    __slots__ = ("_is_uncommitted", "_needs_thread", "_tables")

    def __init__(
        self,
        app: App,
        job_id: str,
        tables: Sequence[Table],
        is_uncommitted: Callable[[], bool],
        task: str = "",
    ) -> None:
        super().__init__(app, job_id, task=task)
        self._tables, self._is_uncommitted = tables, is_uncommitted
        self._needs_thread = bool(app.producer.transactions)  # Django keeps a transaction with its thread.

    def _status(self) -> Operation[Status]:
        if (yield from self._awaits_commit()):
            return Status.DEFERRED
        found = yield from self._redis_or_row(super()._status)
        if isinstance(found, Row):
            return Status.FAILED if found.set_aside else Status.DEFERRED
        return found

    def _look(self, reader: str, is_first: bool = False) -> Operation[R]:
        if (yield from self._awaits_commit()):
            raise InvalidState(
                f"Job {self.id} cannot start until its transaction commits. Wait for its result after that."
            )
        found = yield from self._redis_or_row(partial(super()._look, reader, is_first))
        if isinstance(found, Row) and found.set_aside:
            raise JobFailed(self.id, f"Job {self.id} is set aside in the outbox. {found.refusal}")
        return PENDING if isinstance(found, Row) else found

    def _look_at_info(self, reader: str) -> Operation[JobInfo]:
        if (yield from self._awaits_commit()):
            raise InvalidState(
                f"Job {self.id} cannot start until its transaction commits. Watch it after that."
            )
        found = yield from self._redis_or_row(partial(super()._look_at_info, reader))
        if isinstance(found, Row):
            status = Status.FAILED if found.set_aside else Status.DEFERRED
            return JobInfo(self.id, status, task=found.task, queue=found.queue)
        return found

    def _why(self) -> Operation[Why]:
        if (yield from self._awaits_commit()):
            return Why(self.id, "outbox", "Its transaction has not committed.")
        if isinstance(found := (yield from self._redis_or_row(super()._status)), Row):
            where = "set aside" if found.set_aside else "waiting"
            return Why(self.id, "outbox", f"It is {where} in the outbox. {found.refusal}".strip())
        return (yield from super()._why())

    def _real_id(self) -> Operation[str]:
        if (yield from self._awaits_commit()) or isinstance(
            (yield from self._redis_or_row(super()._status)), Row
        ):
            raise InvalidState(f"Job {self.id} is still in the outbox, where only its status can be read.")
        return (yield from super()._real_id())

    def _awaits_commit(self) -> Operation[bool]:
        if self._seen:
            return False
        ask = self._is_uncommitted
        return bool((yield self._app.database_call(ask)) if self._needs_thread else ask())

    def _redis_or_row(self, ask_redis: Callable[[], Operation[T]]) -> Operation[T | Row]:
        with suppress(JobNotFound, Unavailable):
            return (yield from ask_redis())
        for table in self._tables:
            for row in (yield self._app.database_call(table.matching, (), (self.id,))):
                return row  # type: ignore[no-any-return]
        # Without a row, it may have been sent between the two looks.
        return (yield from ask_redis())
