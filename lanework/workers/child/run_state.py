"""The worker's side of `current()`: steps, checkpoints, progress and the job's own enqueues."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NoReturn

from lanework.app import App
from lanework.queues.claims.values import Claim, LeaseLost
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, Request, acomplete_shielded, complete, pause
from lanework.queues.steps.step_store import RunAction, StepRecord
from lanework.tasks.options import Policy
from lanework.tasks.run import RunEnded
from lanework.values.errors import Unavailable
from lanework.workers import retry_policy
from lanework.workers.child.spawned_work import SpawnedWork
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.shared_state import SharedState

_STALL_LINGERS = 0.5  # The tries between the waits belong to the same stall.
_LONGEST_QUEUEING = 600.0  # Past this, whatever a job queues for is taken to be stuck.
_EVENT_LOOP = Executor()
"""Stands for the loop, among the executors that a run has given calls to."""


class Interruption(Enum):
    """Why a run was stopped. The value is what its record says."""

    TIMEOUT = "It ran past its timeout."
    CANCEL = "The job was canceled."
    SHUTDOWN = retry_policy.SHUTDOWN_REASON
    BLOCKED = "It waited for an executor that a stopped job occupied."


@dataclass(frozen=True)
class ProcessContext:
    """What the runs of one process share."""

    app: App
    shared: SharedState
    run_coroutine: Callable[[Coroutine[Any, Any, Any]], Any] = asyncio.run
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    interrupting: threading.RLock = field(default_factory=threading.RLock)
    pid: int = field(default_factory=os.getpid)


class RunState:
    """The defaults are on the class, since most runs change none of them."""

    context: ProcessContext
    claim: Claim
    policy: Policy
    slot: int
    interrupted: Interruption | None = None
    pending: Interruption | None = None
    """An interrupt that waits for a step to end."""
    work: SpawnedWork | None = None
    is_over = False
    enqueued = 0
    unrecorded_enqueue = ""
    """A task that it has enqueued outside a step and since its last checkpoint, as its next run would too."""
    stalled_until = 0.0
    queued_for = 0.0
    waited = 0.0
    """Seconds for which it waited for Redis, over its steps and locks. Other jobs could run meanwhile."""
    steps_under_way = 0
    has_yielded = False
    _budget_ends = _paused_until = 0.0

    def interrupt(self, why: Interruption) -> None:
        raise NotImplementedError

    def is_task(self, task: asyncio.Task[Any]) -> bool:
        """Whether the job's function runs as this task."""
        raise NotImplementedError

    def interrupt_between_steps(self, why: Interruption, patience: float) -> None:
        """A step that is cut off has an unknown outcome, so it is given time to end and be recorded."""
        with self.context.interrupting:
            self.pending = why  # From here on, no step begins.
            if self.steps_under_way and patience > 0:
                return
        self.interrupt(why)

    def spawned_work(self) -> SpawnedWork | None:
        if self.is_over:
            return None
        if self.interrupted:
            with self.context.interrupting:  # What its cleanup starts must not be stopped with the rest.
                pass
        self.work = self.work or SpawnedWork()
        return self.work

    def sender(self, url: str) -> str:
        """What a run leaves running enqueues as any producer does, unless the run was stopped."""
        is_checked = url == self.context.app.store.client.url and (self.interrupted or not self.is_over)
        return f"{self.claim.job_id} {self.claim.token}" if is_checked else ""

    def note_enqueue(self, prepared: Prepared[Any]) -> None:
        if not self.steps_under_way and prepared.queue and "call" not in prepared.options:
            self.unrecorded_enqueue = prepared.task

    def stop(self) -> NoReturn:
        self.interrupt(Interruption.CANCEL)
        raise RunEnded

    def expect_room(self, seconds: float) -> None:
        now = time.monotonic()
        self._pause_timeout(now, now + seconds)
        self.stalled_until = max(self.stalled_until, now + seconds + _STALL_LINGERS)

    def has_queued(self, since: float) -> None:
        if self.queued_for < _LONGEST_QUEUEING:
            self.queued_for += self._pause_timeout(since, time.monotonic())

    def _pause_timeout(self, start: float, end: float) -> float:
        """Several tasks of one job may wait side by side, and each moment counts once."""
        seconds = end - max(start, self._paused_until)
        if seconds <= 0 or self.interrupted or self.is_over:
            return 0
        self._paused_until = end
        self.context.shared.deadline[self.slot] += seconds
        return seconds

    def hold_lock(self, lock: object, release: Callable[[], object]) -> bool:
        work = None if self.is_over else self.work
        return bool(work and work.hold_lock(lock, release, is_stopped=bool(self.interrupted)))

    @contextmanager
    def step_under_way(self, *, once: bool) -> Iterator[None]:
        unrepeatable_steps = self.context.shared.unrepeatable_steps
        with self.context.interrupting:
            if self.pending and not (self.interrupted or self.steps_under_way):
                self.interrupt(self.pending)
                raise RunEnded
            self.steps_under_way += 1
            unrepeatable_steps[self.slot] += once and not self.is_over
        try:
            yield
        finally:
            with self.context.interrupting:
                self.steps_under_way -= 1
                unrepeatable_steps[self.slot] -= once and not self.is_over

    def read_step(self, name: str) -> Operation[StepRecord | None]:
        return self._write("read", name)

    def begin_step(self, name: str) -> Operation[StepRecord | None]:
        return self._write("begin", name)

    def record_step(self, name: str, result: bytes) -> Operation[None]:
        yield self._despite_cancellation(self._write("record", name, result))

    def abandon_step(self, name: str) -> Operation[None]:
        yield self._despite_cancellation(self._write("abandon", name))

    def progress(self, done: int, total: int | None, message: bytes) -> Operation[None]:
        yield from self._write("progress", f"{done} {'' if total is None else total}", message)

    def save_arguments(self, job: Claim, payload: bytes) -> Operation[None]:
        yield from self._write("arguments", payload, job=job)

    def mark_begun(self) -> Operation[None]:
        yield from self._write("once")

    def report_late_start(self) -> Operation[None]:
        yield from self._write("late")

    def in_transaction(self) -> Operation[bool]:
        return self.context.app.producer.in_transaction()

    def checkpoint(self, cursor: bytes) -> Operation[None]:
        yield self._despite_cancellation(self._save_checkpoint(cursor))

    def _save_checkpoint(self, cursor: bytes) -> Operation[None]:
        yield from self._write("checkpoint", cursor)
        self.unrecorded_enqueue = ""
        metadata, shared, now = self.claim.metadata, self.context.shared, time.monotonic()
        if cursor != metadata.cursor:
            self.claim = self.claim._replace(
                metadata=metadata._replace(cursor=cursor, failures=0, crashes=0, lease_expiries=0, outages=0)
            )
        if not self.interrupted:
            shared.deadline[self.slot] = now + retry_policy.timeout_of(self.policy)
        self._budget_ends = self._budget_ends or now + self.policy.run_budget
        if now >= self._budget_ends or shared.is_winding_down():
            self.has_yielded = True
            raise RunEnded

    def _write(
        self, action: RunAction, *args: str | bytes | int, job: Claim | None = None
    ) -> Operation[StepRecord | None]:
        """Waits out an outage with the job's clock stopped. One that outlasts the lease ends the process."""
        while True:
            began = time.monotonic()
            try:
                return (
                    yield from self.context.app.store.steps.write.requests(job or self.claim, action, *args)
                )
            except Unavailable:
                self._pause_timeout(began, time.monotonic() + RETRY_SECONDS)
                yield pause(RETRY_SECONDS)
            except LeaseLost:
                break
            finally:
                self.waited += time.monotonic() - began
        self.stop()

    def _despite_cancellation(self, write: Operation[Any]) -> Request:
        """The work that this write records has happened. If the write were lost, it would be repeated."""
        return Request(complete, self._awrite_as_spawned_work, write)

    async def _awrite_as_spawned_work(self, write: Operation[Any]) -> None:
        """A cancelled `asyncio.gather` does not wait for its calls, and the run must outlast this one."""
        if (task := asyncio.current_task()) and self.is_task(task):
            await acomplete_shielded(write)
            return
        call: Future[None] = Future()
        call.set_running_or_notify_cancel()
        if work := self.spawned_work():
            work.own_executors.add(_EVENT_LOOP)
            work.add_call(call, _EVENT_LOOP)
        try:
            await acomplete_shielded(write)
        finally:
            call.set_result(None)
