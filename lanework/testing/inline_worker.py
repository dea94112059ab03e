"""A worker's whole life, for one job: it registers, claims, runs, acknowledges and signs off."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, Self

from lanework.app import App
from lanework.queues.claims.values import Capacity, Claim, Ending, Outcome, QueueTurn, StopReason
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation
from lanework.queues.registry import heartbeats
from lanework.queues.steps.step_store import StepRecord
from lanework.queues.steps.waits import PendingWait, WaitKind
from lanework.tasks.hooks import any_async
from lanework.tasks.run import RunEnded
from lanework.testing.records import Ran
from lanework.testing.sandbox import Sandbox
from lanework.testing.stopping import Stop, StoppableExecution
from lanework.values.errors import InvalidState, JobFailed
from lanework.values.exception_groups import leaves
from lanework.workers import retry_policy, rq_jobs
from lanework.workers.child.loops import ThreadLoop
from lanework.workers.child.run_state import Interruption, ProcessContext
from lanework.workers.registration import register
from lanework.workers.shared_state import SharedState

_ONE_JOB: Capacity = {"threads": 1, "loop": 0, "prefetch": 0, "quick": {}}
_STOPPED: dict[Interruption | None, Literal["timeout", "cancel"]] = {
    Interruption.TIMEOUT: "timeout",
    Interruption.CANCEL: "cancel",
}
_HOOK_LOOP = ThreadLoop()


class Crashed(RunEnded):
    """Stands for the death of the job's process."""


class WatchedExecution(StoppableExecution):
    """Keeps what the task returned or raised, and reports each point at which a crash would matter."""

    def __init__(
        self, context: ProcessContext, claim: Claim, stops: dict[str, Stop], reached: Callable[[str], None]
    ) -> None:
        super().__init__(context, claim, stops)
        self.result: Any = None
        self.error: BaseException | None = None
        self.job_id = claim.job_id
        """In a chunk where jobs failed by themselves, the first of those."""
        self._reached = reached

    def record_step(self, name: str, result: bytes) -> Operation[None]:
        self._reached(f"after step {name!r} acted, before it was recorded")
        yield from super().record_step(name, result)
        self._reached(f"after step {name!r} was recorded")

    def checkpoint(self, cursor: bytes) -> Operation[None]:
        self._reached("before a checkpoint was saved")
        yield from super().checkpoint(cursor)
        self._reached("after a checkpoint")

    def ask_to_wait(self, kind: WaitKind, name: str, milliseconds: int | str) -> Operation[StepRecord]:
        record = yield from super().ask_to_wait(kind, name, milliseconds)
        self._reached_wait(name, record)
        return record

    def ask_to_call(self, name: str, prepared: Prepared[Any]) -> Operation[StepRecord]:
        record = yield from super().ask_to_call(name, prepared)
        self._reached_wait(name, record)
        return record

    def _reached_wait(self, name: str, record: StepRecord) -> None:
        is_pending = isinstance(record.wait, PendingWait)
        self._reached(f"after it began to wait at {name!r}" if is_pending else f"after its wait at {name!r}")

    def _failed(self, error: BaseException) -> Outcome:
        self.error = error
        return super()._failed(error)

    def _finished(self, value: Any) -> Outcome:
        if self.waits:
            return super()._finished(value)
        self.result = value
        try:
            self._reached("after it returned, before that was recorded")
        except Crashed as crash:
            return self._failed(crash)
        if self.claim.metadata.chunk and isinstance(value, list | tuple):
            results = zip(self.job_ids, value, strict=False)
            failures = (each for each in results if isinstance(each[1], Exception))
            self.job_id, self.error = next(failures, (self.job_id, None))
        return super()._finished(value)


class InlineWorker:
    """`everything` is an app with the tasks and queues of all `apps`."""

    def __init__(
        self,
        everything: App,
        apps: Sequence[App],
        stops: dict[str, Stop],
        reached: Callable[[str], None],
        sandbox: Sandbox,
    ) -> None:
        self.execution: WatchedExecution | None = None
        self._everything, self._apps, self._reached = everything, apps, reached
        self._stops, self._sandbox = stops, sandbox
        self._store = everything.store
        self._worker, self._consumer = heartbeats.new_name(), heartbeats.new_consumer()
        self._registration = register(everything, self._worker, use_loop=False)
        self._queues: Sequence[str] = ()
        self._crashed = False

    def __enter__(self) -> Self:
        self._shared = SharedState.create(1)
        return self

    def __exit__(self, *error: object) -> None:
        self.execution = None
        self._shared.close()
        self._store.claims.recover(self._consumer, (), close=True)
        self._store.heartbeats.sign_off(self._worker)

    def claim(self, queues: Sequence[str]) -> WatchedExecution | None:
        """Takes the next job of the first of these queues to have one."""
        self._queues = queues
        self._beat(heartbeats.Leases([self._consumer], new=[self._consumer]))
        options = map(self._everything.queue_options, queues)
        turns = [QueueTurn(queue.name, 0, queue.weight) for queue in options]
        call, has_more = 0, True
        while has_more:
            call += 1
            reply = self._store.claims.exchange(self._worker, self._consumer, call, (), turns, _ONE_JOB)
            if reply.claims:
                return self._prepare(reply.claims[0])
            has_more = StopReason.MORE in reply.stop_reasons or any(
                stop is StopReason.RQ_JOBS and rq_jobs.import_jobs(self._everything, queue)
                for queue, stop in zip(queues, reply.stop_reasons, strict=True)
            )
        return None

    def run(self, execution: WatchedExecution) -> Ran:
        if execution.task and execution.task.is_async and _is_loop_running():
            raise InvalidState(
                f"{execution.task.name} is async, and so is this test. "
                "Use `await lanework.adrain()` or `await lanework.arun_one()`."
            )
        with ExitStack() as stack:
            if execution.task and not execution.task.is_async and any_async(execution.context.app.job_hooks):
                _run_async_hooks_on(_HOOK_LOOP.started, execution)
                stack.enter_context(self._sandbox.shared_with_hooks())
            stack.enter_context(execution.watched(self._is_canceled))
            outcome = execution.run()
        return self._acknowledge(execution, outcome)

    async def arun(self, execution: WatchedExecution) -> Ran:
        with execution.watched(self._is_canceled):
            if execution.task and execution.task.is_async:
                outcome = await asyncio.create_task(execution.arun())
            else:
                _run_async_hooks_on(asyncio.get_running_loop, execution)
                outcome = await asyncio.to_thread(execution.run)
        return self._acknowledge(execution, outcome)

    def crash(self) -> None:
        """The claim goes at once, so Redis refuses whatever the job writes as it unwinds."""
        if execution := self.execution:
            outcome = retry_policy.crashed(execution.claim, "was killed", among=0)
            self._store.claims.recover(self._consumer, [outcome], close=False)
            self._crashed = True
            raise Crashed

    def _beat(self, leases: heartbeats.Leases) -> heartbeats.HeartbeatReply:
        return self._registration.beat(self._queues, leases, heartbeats.WorkerStatus())

    def _is_canceled(self) -> bool:
        canceling = self._beat(heartbeats.Leases([self._consumer])).canceling
        return bool(self.execution and self.execution.claim.job_id in canceling)

    def _prepare(self, claim: Claim) -> WatchedExecution:
        app = next((app for app in reversed(self._apps) if claim.task in app.tasks), self._everything)
        self._shared.post(0, claim.token, claim.job_id, float("inf"))
        context = ProcessContext(app, self._shared, self._sandbox.run_coroutine)
        self.execution = WatchedExecution(context, claim, self._stops, self._reached)
        self.execution.check_can_stop(self._stops.get(claim.job_id))
        return self.execution

    def _acknowledge(self, execution: WatchedExecution, outcome: Outcome) -> Ran:
        self.execution = None
        claim, error = execution.claim, execution.error
        job = execution.context.app.job(execution.job_id)
        if self._crashed:
            return Ran(job, claim.task, job.status(), crashed=True)
        stopped = _STOPPED.get(execution.interrupted)
        if _is_interrupt(error) if stopped else outcome.ending in (Ending.REQUEUE, Ending.WAIT):
            error = None
        elif error is not None and not isinstance(error, Exception | SystemExit):
            raise error  # Ctrl-C, pytest.fail and pytest's timeouts are meant for the test.
        elif not error and (failure := (outcome.details or {}).get("failure")):
            hint = " Pass its app to lanework.use(...)." if execution.task is None else ""
            error = JobFailed(job.id, f"Job {job.id} did not start. {failure.message}{hint}")
        self._store.claims.recover(self._consumer, [outcome], close=False)
        return Ran(job, claim.task, job.status(), execution.result, error, stopped=stopped)


def _is_interrupt(error: BaseException | None) -> bool:
    return not error or all(isinstance(each, RunEnded | asyncio.CancelledError) for each in leaves(error))


def _run_async_hooks_on(
    get_loop: Callable[[], asyncio.AbstractEventLoop], execution: WatchedExecution
) -> None:
    """Around a `def` job, an async hook needs a loop that lasts from its first half to its second."""
    if any_async(execution.context.app.job_hooks):
        loop = get_loop()
        execution.context = replace(
            execution.context,
            run_coroutine=lambda half: asyncio.run_coroutine_threadsafe(half, loop).result(),
        )


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
