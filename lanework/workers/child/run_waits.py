"""The worker's side of a run's waits, and of the inputs that it fetches before the run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from time import monotonic
from typing import Any, NoReturn, TypeVar

from lanework.queues.claims.values import Claim
from lanework.queues.enqueue.prepared import NEEDS_FORMAT_2, Prepared
from lanework.queues.operations import Operation, pause
from lanework.queues.steps.step_store import StepRecord
from lanework.queues.steps.waits import WaitKind
from lanework.tasks import lock
from lanework.tasks.run import RunEnded
from lanework.tasks.steps import in_async_step
from lanework.tasks.workflows.inputs import needs_inputs, read_inputs
from lanework.tasks.workflows.results import load_result
from lanework.values.control_flow import Permanent
from lanework.values.encoding import codec
from lanework.values.errors import IdempotencyConflict, InvalidState, JobNotFound, Unavailable
from lanework.values.failure import Failure
from lanework.values.parameters import Arguments
from lanework.workers.child.branches import Branches
from lanework.workers.child.run_state import RunState
from lanework.workers.outages import RETRY_SECONDS

T = TypeVar("T")


class RunWaits(RunState):
    waits: tuple[str, ...] = ()
    wait_reason = ""
    inputs: dict[str, Arguments | Failure] | None = None
    """By job, since a chunk has several."""

    _coroutine: asyncio.Task[Any] | None = None
    """The task that the job's function runs as."""

    @cached_property
    def _branches(self) -> Branches:
        return Branches()

    def as_branch(self, step_or_wait: Awaitable[T]) -> Awaitable[T]:
        return self._branches.track(step_or_wait)

    def ask_to_wait(self, kind: WaitKind, name: str, milliseconds: int | str) -> Operation[StepRecord]:
        assert kind != "call"
        return self._ask(name, lambda: self._write(kind, name, milliseconds))

    def ask_to_call(self, name: str, prepared: Prepared[Any]) -> Operation[StepRecord]:
        return self._ask(name, lambda: self._call(name, prepared))

    def suspend(self, name: str, reason: str) -> NoReturn:
        if self.steps_under_way:
            raise _refusal(name, "a step, or beside one, which would be cut off", "Let the step end first")
        self._end_for({name: reason})
        raise RunEnded

    async def asuspend(self, name: str, reason: str) -> NoReturn:
        """Other tasks of the job may yet begin a wait, fail, or cancel this one and go on."""
        main = self._coroutine
        if main and main.get_loop() is not asyncio.get_running_loop():
            main = None
        is_main = main is asyncio.current_task()
        waits = await self._branches.until_all_wait(name, reason, is_main=is_main)
        if self.is_over or (main and main is not self._coroutine):  # The function has left this task behind.
            raise asyncio.CancelledError
        self._end_for(waits)
        if not main or is_main:
            raise RunEnded
        main.cancel()  # Else a `gather` that returns exceptions would go on with this one as a result.
        raise asyncio.CancelledError

    def _end_for(self, waits: dict[str, str]) -> None:
        self.waits, self.wait_reason = (*self.waits, *waits), self.wait_reason or next(iter(waits.values()))
        self.has_yielded = True

    def load_result(self, task: str, encoded: bytes) -> Any:
        return load_result(self.context.app, task, encoded)

    def fetch_inputs(self, jobs: Sequence[Claim]) -> Operation[None]:
        """Waits out an outage with the job's clock stopped, as a step does."""
        inputs = {}
        for job in jobs:
            while job.job_id not in inputs and needs_inputs(
                (call := codec.decode_call(job.payload)).instance
            ):
                began = monotonic()
                try:
                    inputs[job.job_id] = yield from read_inputs(self.context.app, job.job_id, call)
                except Unavailable:
                    if self.interrupted:
                        raise RunEnded from None
                    self._pause_timeout(began, monotonic() + RETRY_SECONDS)
                    yield pause(RETRY_SECONDS)
        self.inputs = inputs

    def _ask(self, name: str, ask: Callable[[], Operation[StepRecord | None]]) -> Operation[StepRecord]:
        if lock.held_here():
            raise _refusal(name, "a lock, which the job cannot hold while it waits", "Leave the lock first")
        if self.steps_under_way and (in_async_step.get() or not lock.current_task()):
            raise _refusal(name, "a step, which would be cut off", "Let the step end first")
        if self.unrecorded_enqueue:
            raise Permanent(
                f"The job enqueued {self.unrecorded_enqueue} before the wait {name!r}, and would do so again "
                "each time that it wakes. Put the enqueue, or its whole batch, in a step, or use run.call."
            )
        if (yield from self.in_transaction()):
            raise _refusal(name, "a database transaction, which would roll back", "Commit first")
        record = yield from ask()
        assert record
        return record

    def _call(self, name: str, prepared: Prepared[Any]) -> Operation[StepRecord | None]:
        if record := (yield from self._write("read", name)):
            return record
        try:
            call = prepared.with_options({"call": name, **NEEDS_FORMAT_2})
            yield from self.context.app.producer.enqueue(call)
        except (InvalidState, JobNotFound, IdempotencyConflict) as error:
            error.is_final = True
            raise
        return (yield from self._write("read", name))


def _refusal(name: str, inside: str, remedy: str) -> Permanent:
    return Permanent(f"The wait {name!r} is inside {inside}. {remedy}.")
