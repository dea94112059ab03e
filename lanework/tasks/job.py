"""A handle on one job."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from typing import Any, Generic, NoReturn, TypeVar, cast

from lanework.queues.admin.admin import WHY_NOT_RETRIED, Action, Change
from lanework.queues.history.attempts import Attempt
from lanework.queues.jobs import records
from lanework.queues.jobs.records import Found, JobInfo, Missing, Status, StepInfo
from lanework.queues.operations import Operation, acomplete, complete, shielded
from lanework.queues.reasons.why import Why
from lanework.tasks.app_state import AppState
from lanework.tasks.workflows.results import load_result
from lanework.tasks.workflows.watching import Watcher
from lanework.values.counterparts import with_advice
from lanework.values.durations import Duration, seconds
from lanework.values.encoding import codec
from lanework.values.errors import (
    InvalidState,
    InvalidValue,
    JobFailed,
    JobNotFound,
    ResultExpired,
    Unavailable,
)
from lanework.values.outputs import Output

R = TypeVar("R")

PENDING: Any = object()
"""What a look for a result gives while the job has yet to end."""
_ENDED = (Status.FINISHED, Status.CANCELED)


@with_advice
class Job(Generic[R]):
    """`duplicate` is true when `enqueue` found that the idempotency key or debounce key had this job."""

    __slots__ = (
        "_alive_at",
        "_app",
        "_has_ended",
        "_is_watched",
        "_seen",
        "_since",
        "_task",
        "duplicate",
        "id",
    )

    def __init__(
        self,
        app: AppState,
        job_id: str,
        duplicate: bool = False,
        seen: bool = False,
        alive_at: int = 0,
        task: str = "",
    ) -> None:
        """`seen` says that Redis has had the job. It had not ended before `alive_at`, on Redis's clock."""
        self._app = app
        self.id = job_id
        self.duplicate = duplicate
        self._seen = seen
        self._task = task
        self._alive_at = self._since = alive_at
        self._has_ended = self._is_watched = False

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def output(self) -> R:
        """Stands for the job's result in another job's arguments. That job then waits for this one."""
        if (task := self._app.tasks.get(self._task)) and task.policy.result_ttl == 0:
            raise InvalidValue(
                f"{self._task} has a result_ttl of 0, so its jobs have no output. Raise that, or use after=."
            )
        return cast(R, Output(self.id))

    def status(self) -> Status:
        return complete(self._status())

    def info(self) -> JobInfo:
        return complete(self._info())

    def attempts(self) -> list[Attempt]:
        """Oldest first, with those from before any `retry()`."""
        return complete(self._attempts())

    def steps(self) -> list[StepInfo]:
        return complete(self._steps())

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the result. Raises JobFailed for a dead letter or a canceled job, and TimeoutError.

        The result is kept for a caller that waits here, whatever its `result_ttl` and the history's budget.
        """
        return complete(self._result(timeout))

    def watch(self, timeout: Duration | None = None) -> Iterator[JobInfo]:
        """Yields the job as it is, and again at each change of state or progress, until it ends or dies.

        Raises TimeoutError if it has not after `timeout`.
        """
        deadline = _deadline_after(timeout)
        with closing(self.watcher()) as watcher:
            while not watcher.has_seen_end:
                yield complete(watcher.next_change(deadline)) or self._still_going(timeout)

    def watcher(self) -> Watcher:
        """What `watch` and the HTTP API follow the job with."""
        return Watcher(self._look_at_info, self._app.store.jobs.new_waiter(self.id))

    def why(self) -> Why:
        """Why it is not running, down to the root cause, and what would free it."""
        return complete(self._why())

    def cancel(self) -> bool:
        """A running job is stopped as a timeout stops it.

        Returns False if the job had already ended, or is running in a chunk.
        """
        return complete(self._change(Action.CANCEL)) is None

    def retry(self, *, force: bool = False) -> None:
        """Give a dead letter its attempts and age back. It keeps its history, steps and cursor.

        One whose failure went to an `on_failure` task or to a caller needs `force`.
        """
        complete(self._change_dead_letter(Action.FORCE_RETRY if force else Action.RETRY))

    def discard(self) -> None:
        """Give up on a dead letter. That frees its lane and its idempotency key."""
        complete(self._change_dead_letter(Action.DISCARD))

    def mark_step_done(self, name: str, result: Any = None) -> None:
        """Record a step's result, for one whose effect you have found to be in place."""
        complete(self._override_step(name, codec.encode(result, "the step's result")))

    def redo_step(self, name: str) -> None:
        """Forget a step, so that the next run does it."""
        complete(self._override_step(name, None))

    async def astatus(self) -> Status:
        return await acomplete(self._status())

    async def ainfo(self) -> JobInfo:
        return await acomplete(self._info())

    async def aattempts(self) -> list[Attempt]:
        return await acomplete(self._attempts())

    async def asteps(self) -> list[StepInfo]:
        return await acomplete(self._steps())

    async def aresult(self, timeout: Duration | None = None) -> R:
        return await acomplete(self._result(timeout))

    async def awatch(self, timeout: Duration | None = None) -> AsyncIterator[JobInfo]:
        deadline = _deadline_after(timeout)
        with closing(self.watcher()) as watcher:
            while not watcher.has_seen_end:
                change = await acomplete(watcher.next_change(deadline))
                yield change or self._still_going(timeout)

    async def awhy(self) -> Why:
        return await acomplete(self._why())

    async def acancel(self) -> bool:
        return await acomplete(shielded(self._change(Action.CANCEL))) is None

    async def aretry(self, *, force: bool = False) -> None:
        await acomplete(self._change_dead_letter(Action.FORCE_RETRY if force else Action.RETRY))

    async def adiscard(self) -> None:
        await acomplete(self._change_dead_letter(Action.DISCARD))

    async def amark_step_done(self, name: str, result: Any = None) -> None:
        await acomplete(self._override_step(name, codec.encode(result, "the step's result")))

    async def aredo_step(self, name: str) -> None:
        await acomplete(self._override_step(name, None))

    def _real_id(self) -> Operation[str]:
        return self._app.store.jobs.real_id.requests(self.id)

    def _status(self) -> Operation[Status]:
        if found := self._note((yield from self._app.store.jobs.find.requests(self.id))):
            return found.status
        raise records.not_found(self.id)

    def _info(self) -> Operation[JobInfo]:
        jobs = self._app.store.jobs
        try:
            return (yield from jobs.info.requests((yield from self._real_id())))
        except JobNotFound:
            self._note((yield from jobs.find.requests(self.id)))  # It says so if the job was lost.
            raise

    def _why(self) -> Operation[Why]:
        return (yield from self._app.store.reasons.why.requests((yield from self._info())))

    def _look_at_info(self, reader: str) -> Operation[JobInfo]:
        found = yield from self._app.store.jobs.watch.requests(self.id, reader)
        if isinstance(found, Missing):
            self._note(found)
            raise records.not_found(self.id)
        return found

    def _still_going(self, timeout: Duration | None) -> NoReturn:
        raise TimeoutError(f"Job {self.id} has not ended after {timeout} s.")

    def _attempts(self) -> Operation[list[Attempt]]:
        job_id = yield from self._real_id()
        return (yield from self._app.store.attempts.read.requests(job_id))

    def _steps(self) -> Operation[list[StepInfo]]:
        job_id = yield from self._real_id()
        return (yield from self._app.store.jobs.steps.requests(job_id))

    def _override_step(self, name: str, result: bytes | None) -> Operation[None]:
        job_id = yield from self._real_id()
        yield from self._app.store.admin.override_step.requests(job_id, name, result)

    def _change(self, action: Action) -> Operation[Status | None]:
        """Returns the status that rules the action out, if one does."""
        job_id = yield from self._real_id()
        (change,) = yield from self._app.store.admin.change_jobs.requests(action, [job_id])
        if change is Change.MISSING:
            return (yield from self._status())
        if change is Change.HANDLED:
            raise InvalidState(
                f"Job {self.id} was not retried: {WHY_NOT_RETRIED}. "
                "If you know that it is safe, retry it with force=True, or `lanework job --retry --force`."
            )
        return None if change is Change.DONE else change

    def _change_dead_letter(self, action: Action) -> Operation[None]:
        if status := (yield from self._change(action)):
            raise InvalidState(
                f"Cannot {action.split()[-1]} job {self.id}: it is {status}, not a dead letter."
            )

    def _result(self, timeout: Duration | None) -> Operation[R]:
        limit = float("inf") if timeout is None else seconds(timeout, "timeout", allow_zero=True)
        deadline, waiter = time.monotonic() + limit, self._app.store.jobs.new_waiter(self.id)
        reader = waiter.token if limit else ""
        with closing(waiter):
            result = yield from self._look(reader, is_first=True)
            while result is PENDING and time.monotonic() < deadline:
                yield from waiter.pause(deadline, is_watched=self._is_watched)
                result = yield from self._look(reader)
        if result is not PENDING:
            return result
        if reader:
            # The token of a caller that is interrupted, or cannot reach Redis, expires by itself.
            with suppress(Unavailable):
                yield from self._app.store.jobs.remove_reader.requests(self.id, reader)
        raise TimeoutError(
            f"Job {self.id} has no result after {timeout} s. `lanework job {self.id}` says why."
        )

    def _look(self, reader: str, is_first: bool = False) -> Operation[R]:
        try:
            answer = yield from self._app.store.jobs.await_result.requests(self.id, reader, self._since)
        except Unavailable:
            if is_first:
                raise
            self._is_watched = False
            return PENDING  # type: ignore[no-any-return]
        if (found := self._note(answer)) and found.has_record:
            self._is_watched = found.is_watched
            return self._result_of(found)  # type: ignore[no-any-return]
        raise ResultExpired(
            f"Job {self.id} has left the history, and its result with it."
            if self._has_ended
            else f"Job {self.id} is gone. It has ended and left the history, unless Redis lost it or "
            "something deleted it. Raise result_ttl or history_budget to keep results for longer."
        )

    def _result_of(self, job: Found) -> Any:
        match job.status:
            case Status.FAILED:
                raise JobFailed(self.id, f"Job {self.id} is a dead letter. {job.error}: {job.message}")
            case Status.CANCELED:
                raise JobFailed(self.id, f"Job {self.id} has no result: it was {job.reason or 'canceled'}.")
            case Status.FINISHED if job.erased == "result":
                raise ResultExpired(
                    f"Job {self.id} has finished, and its result_ttl of 0 kept the result only for those who "
                    "were already waiting. Give the task a longer result_ttl to read it later."
                )
            case Status.FINISHED if job.result_error:
                raise InvalidValue(f"Job {self.id} finished, but its result is lost. {job.result_error}")
            case Status.FINISHED:
                return load_result(self._app, job.task, job.result)
        return PENDING

    def _note(self, found: Found | Missing) -> Found | None:
        """Remembers what Redis said. Raises JobNotFound for a missing job that cannot have ended."""
        if isinstance(found, Missing):
            if not self._seen:
                raise records.not_found(self.id)
            if not self._has_ended and found.forgotten < max(self._alive_at, 1):
                raise JobNotFound(
                    f"Job {self.id} is lost: Redis had it, and it has not left through the history. Redis "
                    "restarted or failed over without its data, or something deleted the job. It may not "
                    "have run. `lanework check` shows whether Redis keeps its data."
                )
            return None
        self._seen, self._has_ended = True, found.status in _ENDED
        if not self._has_ended:
            self._alive_at, self._since = found.now, self._since or found.now
        return found


def _deadline_after(timeout: Duration | None) -> float:
    return time.monotonic() + (
        float("inf") if timeout is None else seconds(timeout, "timeout", allow_zero=True)
    )
