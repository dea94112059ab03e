"""A handle on one job."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from lanework.queues.admin.admin import Action
from lanework.queues.history.attempts import Attempt
from lanework.queues.jobs import records
from lanework.queues.jobs.records import JobInfo, Missing, Status, StepInfo
from lanework.queues.scripting.scripts import text
from lanework.values import codec
from lanework.values.durations import Duration, seconds
from lanework.values.errors import (
    InvalidState,
    InvalidValue,
    JobFailed,
    JobNotFound,
    ResultExpired,
    Unavailable,
)

if TYPE_CHECKING:
    from lanework.app import App

R = TypeVar("R")
T = TypeVar("T")

_PENDING: Any = object()
_ENDED = (Status.FINISHED, Status.CANCELED)


def _pauses(limit: float) -> Iterator[float]:
    """0, and then a tenth of the wait so far. Looking spares the worker from announcing every result."""
    began = time.monotonic()
    yield 0
    while (waited := time.monotonic() - began) < limit:
        yield min(max(waited / 10, 0.001), 0.25, limit - waited)


class Job(Generic[R]):
    """`duplicate` is true when `enqueue` found that the idempotency key already had this job."""

    __slots__ = ("_alive_at", "_app", "_has_ended", "_seen", "_since", "duplicate", "id")

    def __init__(
        self, app: App, job_id: str, duplicate: bool = False, seen: bool = False, alive_at: int = 0
    ) -> None:
        """`seen` says that Redis has had the job. It had not ended before `alive_at`, on Redis's clock."""
        self._app = app
        self.id = job_id
        self.duplicate = duplicate
        self._seen = seen
        self._alive_at = self._since = alive_at
        self._has_ended = False

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def status(self) -> Status:
        if isinstance(fields := self._read(), Missing):
            raise records.not_found(self.id)
        return records.status_of(*fields) if fields else Status.FINISHED

    def info(self) -> JobInfo:
        try:
            return self._app.store.jobs.info(self._real_id())
        except JobNotFound:
            self._read()  # It says so if the job was lost.
            raise

    def attempts(self) -> list[Attempt]:
        """Oldest first, with those from before any `retry()`."""
        return self._app.store.attempts.read(self._real_id())

    def steps(self) -> list[StepInfo]:
        return self._app.store.jobs.steps(self._real_id())

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the result. Raises JobFailed for a dead letter or a canceled job, and TimeoutError.

        The result is kept for a caller that waits here, whatever its `result_ttl` and the history's budget.
        """
        reader, pauses = self._plan_wait(timeout)
        for pause in pauses:
            time.sleep(pause)
            if (result := self._look(reader, is_first=not pause)) is not _PENDING:
                return result
        if reader:
            self._stop_reading(reader)
        raise self._timed_out(timeout)

    async def aresult(self, timeout: Duration | None = None) -> R:
        reader, pauses = self._plan_wait(timeout)
        for pause in pauses:
            await asyncio.sleep(pause)
            if (result := await self._to_thread(self._look, reader, not pause)) is not _PENDING:
                return result
        if reader:
            await self._to_thread(self._stop_reading, reader)
        raise self._timed_out(timeout)

    def cancel(self) -> bool:
        """Returns False if the job had already ended. A running job is stopped as a timeout stops it."""
        return self._change(Action.CANCEL) is None

    def retry(self) -> None:
        """Give a dead letter its attempts and age back. It keeps its history, steps and cursor."""
        self._require_dead_letter(Action.RETRY)

    def discard(self) -> None:
        """Give up on a dead letter. That frees its lane and its idempotency key."""
        self._require_dead_letter(Action.DISCARD)

    def mark_step_done(self, name: str, result: Any = None) -> None:
        """Record a step's result, for one whose effect you have found to be in place."""
        self._app.store.admin.override_step(self._real_id(), name, codec.encode(result, "the step's result"))

    def redo_step(self, name: str) -> None:
        """Forget a step, so that the next run does it."""
        self._app.store.admin.override_step(self._real_id(), name, None)

    async def astatus(self) -> Status:
        return await self._to_thread(self.status)

    async def ainfo(self) -> JobInfo:
        return await self._to_thread(self.info)

    async def aattempts(self) -> list[Attempt]:
        return await self._to_thread(self.attempts)

    async def asteps(self) -> list[StepInfo]:
        return await self._to_thread(self.steps)

    async def acancel(self) -> bool:
        return await self._to_thread(self.cancel)

    async def aretry(self) -> None:
        await self._to_thread(self.retry)

    async def adiscard(self) -> None:
        await self._to_thread(self.discard)

    async def amark_step_done(self, name: str, result: Any = None) -> None:
        await self._to_thread(self.mark_step_done, name, result)

    async def aredo_step(self, name: str) -> None:
        await self._to_thread(self.redo_step, name)

    async def _to_thread(self, function: Callable[..., T], /, *args: Any) -> T:
        """The app's thread, since a job in an outbox is read through that thread's database connection."""
        result: T = await self._app.to_thread(function, *args)
        return result

    def _real_id(self) -> str:
        return self._app.store.jobs.real_id(self.id)

    def _change(self, action: Action) -> Status | None:
        """The status that rules the action out, if one does."""
        (reply,) = self._app.store.admin.change_jobs(action, [self._real_id()])
        if reply == "done":
            return None
        return self.status() if reply == "missing" else records.status_of(None, reply.encode())

    def _require_dead_letter(self, action: Action) -> None:
        if status := self._change(action):
            raise InvalidState(f"Cannot {action} job {self.id}: it is {status}, not a dead letter.")

    @staticmethod
    def _plan_wait(timeout: Duration | None) -> tuple[str, Iterator[float]]:
        """The token with which the caller waits, if it does, and the pause before each look."""
        limit = float("inf") if timeout is None else seconds(timeout, "timeout", allow_zero=True)
        return f"#{os.urandom(8).hex()}" if limit else "", _pauses(limit)

    def _stop_reading(self, reader: str) -> None:
        """The token of a caller that is interrupted, or cannot reach Redis, lapses by itself."""
        with suppress(Unavailable):
            self._app.store.jobs.remove_reader(self.id, reader)

    def _timed_out(self, timeout: Duration | None) -> TimeoutError:
        return TimeoutError(f"Job {self.id} has no result after {timeout} s. Is a worker serving its queue?")

    def _read(self, *names: str, reader: str | None = None) -> list[bytes | None] | Missing | None:
        """Its phase, its status and the named fields. Raises JobNotFound where the job cannot have ended."""
        found = self._app.store.jobs.find_fields(
            self.id, "phase", "status", *names, reader=reader, since=self._since
        )
        if isinstance(found, Missing):
            if not self._seen:
                raise records.not_found(self.id)
            if not self._has_ended and found.forgotten < max(self._alive_at, 1):
                raise JobNotFound(
                    f"Job {self.id} is lost: Redis had it, and it has not left through the history. Redis "
                    "restarted or failed over without its data, or something deleted the job. It may not "
                    "have run. `lanework check` shows whether Redis keeps its data."
                )
            return found
        now, fields = found
        self._seen, self._has_ended = True, not fields or records.status_of(*fields[:2]) in _ENDED
        if not self._has_ended:
            self._alive_at, self._since = now, self._since or now
        return fields

    def _look(self, reader: str, is_first: bool = False) -> R:
        try:
            fields = self._read("task", "result", "result_error", "error", "message", "reason", reader=reader)
        except Unavailable:
            if is_first:
                raise
            return _PENDING  # type: ignore[no-any-return]
        if not isinstance(fields, list):
            raise ResultExpired(
                f"Job {self.id} has left the history, and its result with it."
                if self._has_ended
                else f"Job {self.id} is gone. It has ended and left the history, unless Redis lost it or "
                "something deleted it. Raise result_ttl or history_budget to keep results for longer."
            )

        phase, status, task_name, result, result_error, error, message, reason = fields
        match records.status_of(phase, status):
            case Status.FAILED:
                raise JobFailed(self.id, f"Job {self.id} is a dead letter. {text(error)}: {text(message)}")
            case Status.CANCELED:
                raise JobFailed(self.id, f"Job {self.id} has no result: it was {text(reason) or 'canceled'}.")
            case Status.FINISHED if result_error:
                raise InvalidValue(f"Job {self.id} finished, but its result is lost. {text(result_error)}")
            case Status.FINISHED:
                value = codec.decode(result) if result else None
                if result and (task := self._app.tasks.get(text(task_name))):
                    value = task.spec.parameters.load_result(value)
            case _:
                value = _PENDING
        return value  # type: ignore[return-value]
