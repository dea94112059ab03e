"""One run of a job, as its task sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, NoReturn, Protocol, TypeVar

from lanework.queues.claims.values import Claim
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, acomplete, complete
from lanework.tasks.steps import Step, StepStore, step_key
from lanework.tasks.workflows import waits
from lanework.values.control_flow import Permanent
from lanework.values.durations import Duration
from lanework.values.encoding import codec
from lanework.values.errors import InvalidState, InvalidValue
from lanework.values.headers import decode_headers
from lanework.values.size_limits import check_name

T = TypeVar("T")

_MESSAGE_CHARS = 200


class RunEnded(BaseException):
    """The worker ends this run. It is no `Exception`, so that `except Exception` lets it pass."""


class RunControl(StepStore, waits.WaitControl, Protocol):
    """The worker's side of a run."""

    enqueued: int
    """About how many bytes of jobs this run has enqueued."""

    is_over: bool
    waited: float

    def sender(self, url: str) -> str:
        """`<job id> <token>` for an enqueue on that Redis to be checked against, or "" for none."""

    def note_enqueue(self, prepared: Prepared[Any]) -> None: ...

    def as_branch(self, step_or_wait: Awaitable[T]) -> Awaitable[T]:
        """A pending wait in another asyncio task does not end the run while this goes on."""

    def stop(self) -> NoReturn:
        """End the run, since Redis has said that the job is canceled or has lost its claim."""

    def expect_room(self, seconds: float) -> None:
        """The caller is about to sleep. Pause its timeout, and run other tasks that may make room."""

    def has_queued(self, since: float) -> None:
        """The run has just waited for something that jobs share. Its timeout leaves that time out."""

    def hold_lock(self, lock: object, release: Callable[[], object]) -> bool:
        """Release it once the work begun in its block has ended. Returns False, and does not, if it has."""

    def in_transaction(self) -> Operation[bool]: ...

    def has_timed_out(self) -> bool: ...

    def is_fatal(self, error: BaseException) -> bool: ...

    def checkpoint(self, cursor: bytes) -> Operation[None]: ...

    def progress(self, done: int, total: int | None, message: bytes) -> Operation[None]: ...


class Run:
    """What `current()` returns."""

    __slots__ = ("_claim", "_control", "_cursor", "_step_names", "task")

    def __init__(self, claim: Claim, task: str, control: RunControl) -> None:
        self.task = task
        self._claim = claim
        self._control = control
        self._cursor = claim.metadata.cursor
        self._step_names: set[str] | None = None

    @property
    def job_id(self) -> str:
        return self._claim.job_id

    @property
    def queue(self) -> str:
        return self._claim.queue

    @property
    def lane(self) -> str | None:
        return self._claim.lane

    @property
    def attempt(self) -> int:
        """1, and one more for each failure. Crashes, shutdowns and snoozes do not count."""
        return self._claim.metadata.failures + 1

    @property
    def subject(self) -> str | None:
        return self._claim.metadata.subject

    @property
    def correlation_id(self) -> str | None:
        return self._claim.metadata.correlation_id

    @property
    def idempotency_key(self) -> str | None:
        return self._claim.metadata.idempotency_key

    @property
    def tenant(self) -> str | None:
        return self._claim.metadata.tenant

    @property
    def headers(self) -> Mapping[str, str]:
        return MappingProxyType(decode_headers(self._claim.metadata.headers))

    @property
    def batch_id(self) -> str | None:
        return self._claim.metadata.batch

    @property
    def trace(self) -> str | None:
        """The producer's trace context, as the OpenTelemetry integration stored it."""
        return self._claim.metadata.trace

    @property
    def timed_out(self) -> bool:
        """Lets an `around_job` hook tell a timeout from a checkpoint or a shutdown, which all end a run."""
        return self._control.has_timed_out()

    def is_fatal(self, error: BaseException) -> bool:
        """Whether the job becomes a dead letter if its run ends with this error, or with this interrupt."""
        return self._control.is_fatal(error)

    @property
    def scheduled_for(self) -> datetime | None:
        """When a delayed job or a cron tick was due."""
        milliseconds = self._claim.metadata.scheduled_for
        return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else None

    @property
    def cursor(self) -> Any:
        """What the job last gave to `checkpoint`, in this run or an earlier one, else None."""
        return None if self._cursor is None else codec.decode(self._cursor)

    def checkpoint(self, cursor: Any) -> None:
        """Save the cursor. Commit your work first: this may end the run, and the next starts from here."""
        complete(self._checkpoint(cursor))

    async def acheckpoint(self, cursor: Any) -> None:
        await acomplete(self._checkpoint(cursor))

    def progress(self, done: int, total: int | None = None, message: str | None = None) -> None:
        """`message` is shown to watchers and operators, up to its first 200 characters."""
        complete(self._progress(done, total, message))

    async def aprogress(self, done: int, total: int | None = None, message: str | None = None) -> None:
        await acomplete(self._progress(done, total, message))

    def sleep(self, name: str, duration: Duration) -> None:
        """Go on once this time has passed. Meanwhile the run ends, and the next one starts from the top."""
        complete(waits.sleep(self._control, self._new_name(name, "sleep"), duration))

    async def asleep(self, name: str, duration: Duration) -> None:
        await self._await(waits.sleep(self._control, self._new_name(name, "sleep"), duration))

    def wait_for(self, signal: str, *, timeout: Duration | None = None) -> Any:
        """The signal's value, waited for as `sleep` waits. Raises SignalTimeout."""
        return complete(waits.wait_for(self._control, self._new_name(signal, "signal"), timeout))

    async def await_for(self, signal: str, *, timeout: Duration | None = None) -> Any:
        return await self._await(waits.wait_for(self._control, self._new_name(signal, "signal"), timeout))

    def call(self, name: str, prepared: Prepared[T]) -> T:
        """Enqueue a job once, and wait for its result as `sleep` waits. Raises JobFailed."""
        result: T = complete(waits.call(self._control, self._new_name(name, "call"), prepared))
        return result

    async def acall(self, name: str, prepared: Prepared[T]) -> T:
        result: T = await self._await(waits.call(self._control, self._new_name(name, "call"), prepared))
        return result

    def step(
        self,
        name: str,
        do: Callable[[str], T],
        *,
        lookup: Callable[[str], T | None] | None = None,
        repeatable: bool | None = None,
    ) -> T:
        """Call `do(key)` once for this job, and give later runs its recorded result.

        Say what happens when `do` may have run without being recorded: `lookup(key)` finds its result,
        or `repeatable` says whether it may run again.
        """
        result: T = self._new_step(name, lookup, repeatable).take(do)
        return result

    async def astep(
        self,
        name: str,
        do: Callable[[str], Awaitable[T]],
        *,
        lookup: Callable[[str], Awaitable[T | None]] | None = None,
        repeatable: bool | None = None,
    ) -> T:
        result: T = await self._control.as_branch(self._new_step(name, lookup, repeatable).atake(do))
        return result

    def _await(self, wait: Operation[T]) -> Awaitable[T]:
        return self._control.as_branch(acomplete(wait))

    def _refuse_in_chunk(self, what: str) -> None:
        if self._claim.metadata.chunk:
            raise Permanent(
                f"{self.task} is chunked, and cannot use {what}: a retry may put its items in other chunks. "
                "Make the work safe to repeat, or enqueue a job of another task for it."
            )

    def _checkpoint(self, cursor: Any) -> Operation[None]:
        self._refuse_in_chunk("a checkpoint")
        if (yield from self._control.in_transaction()):
            raise Permanent(
                "checkpoint was called inside a database transaction, which could still roll back the work "
                "that the cursor covers. Commit first."
            )
        # Set first: a cancellation is raised only after the cursor has been saved.
        self._cursor = codec.encode(cursor, "the cursor")
        yield from self._control.checkpoint(self._cursor)

    def _progress(self, done: int, total: int | None, message: str | None) -> Operation[None]:
        if not all(type(count) is int and count >= 0 for count in (done, total or 0)):
            raise InvalidValue("progress takes whole numbers of 0 or more.")
        if not isinstance(message, str | None):
            raise InvalidValue(f"The message of progress must be a str, not {type(message).__name__}.")
        text = (message or "")[:_MESSAGE_CHARS].encode(errors="backslashreplace")
        return self._control.progress(done, total, text)

    def _new_name(self, name: str, kind: str) -> str:
        """Steps and waits share their names."""
        if self._control.waits:  # The run is over, and this is a `finally` block or the like.
            raise RunEnded
        self._refuse_in_chunk(f"a {kind}")
        name = check_name(name, f"The {kind}'s name")
        self._step_names = self._step_names or set()
        if name in self._step_names:
            raise Permanent(
                f"{kind.capitalize()} {name!r} is used twice in one run. "
                "Give each step and wait a name of its own."
            )
        self._step_names.add(name)
        return name

    def _new_step(self, name: str, lookup: Callable[[str], Any] | None, repeatable: bool | None) -> Step:
        name = self._new_name(name, "step")
        if (lookup is None) == (repeatable is None):
            raise Permanent(
                f"Step {name!r} must say what happens when its outcome is unknown. "
                "Give it one of lookup=fn, repeatable=True and repeatable=False."
            )
        key = step_key(self._claim.task, name, self.idempotency_key or self.job_id)
        return Step(self._control, name, key, lookup, once=lookup is None and not repeatable)


running: ContextVar[Run | None] = ContextVar("lanework_run", default=None)


def control_of(run: Run) -> RunControl:
    return run._control


def tenant_turn(run: Run) -> str:
    """The digest of the tenant whose turns the job takes, or "". The jobs that it enqueues take them too."""
    return (run._claim.metadata.subqueue or "").partition(" ")[2]


def current_control() -> RunControl | None:
    run = running.get()
    return run._control if run else None


def queue_listener() -> Callable[[float], None] | None:
    """For the client, so that the calling job's timeout leaves out its wait for a connection."""
    control = current_control()
    return control.has_queued if control else None


def current() -> Run:
    """The run of the job that is calling."""
    if run := running.get():
        return run
    raise InvalidState(
        "current() works only inside a job that a worker runs. "
        "In a test, use the lanework fixture; in a thread of your own, pass the run to it."
    )
