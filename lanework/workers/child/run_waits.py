"""The worker's side of a run's waits, and of the inputs that it fetches before the run."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NoReturn

from lanework.queues.claims.values import Claim
from lanework.queues.enqueue.prepared import NEEDS_FORMAT_2, Prepared
from lanework.queues.operations import Operation, pause
from lanework.queues.steps.step_store import StepRecord
from lanework.queues.steps.waits import WaitKind
from lanework.tasks import lock
from lanework.tasks.run import RunEnded
from lanework.tasks.workflows.inputs import needs_inputs, read_inputs
from lanework.tasks.workflows.results import load_result
from lanework.values.control_flow import Permanent
from lanework.values.encoding import codec
from lanework.values.errors import IdempotencyConflict, InvalidState, JobNotFound, Unavailable
from lanework.values.failure import Failure
from lanework.values.parameters import Arguments
from lanework.workers.child.run_state import RunState
from lanework.workers.outages import RETRY_SECONDS


class RunWaits(RunState):
    waits: tuple[str, ...] = ()
    wait_reason = ""
    inputs: dict[str, Arguments | Failure] | None = None
    """By job, since a chunk has several."""

    def ask_to_wait(self, kind: WaitKind, name: str, milliseconds: int | str) -> Operation[StepRecord]:
        assert kind != "call"
        return self._ask(name, lambda: self._write(kind, name, milliseconds))

    def ask_to_call(self, name: str, prepared: Prepared[Any]) -> Operation[StepRecord]:
        return self._ask(name, lambda: self._call(name, prepared))

    def suspend(self, name: str, reason: str) -> NoReturn:
        self.waits, self.wait_reason = (*self.waits, name), self.wait_reason or reason
        self.has_yielded = True
        raise RunEnded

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
        if self.steps_under_way:
            raise _refusal(name, "a step, or beside one, which would be cut off", "Let the step end first")

        def unless_in_transaction() -> Operation[StepRecord | None]:
            if (yield from self.in_transaction()):
                raise _refusal(name, "a database transaction, which would roll back", "Commit first")
            return (yield from ask())

        # Waits that are gathered must all begin, though the first that is pending ends the run.
        record: StepRecord | None = yield self._despite_cancellation(unless_in_transaction())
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
