"""The worker's side of `current()`: steps, checkpoints, progress and the job's own enqueues."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NoReturn

from lanework.app import App
from lanework.queues import journal
from lanework.queues.claims import Claim, Ending, LeaseLost
from lanework.tasks.errors import Unavailable
from lanework.tasks.options import Policy
from lanework.tasks.run import RunEnded
from lanework.tasks.steps import StepRecord
from lanework.workers import verdicts
from lanework.workers.board import Board
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.spawned import SpawnedWork

_STALL_LINGERS = 0.5  # The tries between the waits belong to the same stall.
_LONGEST_QUEUEING = 600.0  # Past this, whatever a job queues for is taken to be stuck.


class Interruption(Enum):
    """Why a run was stopped. The value is what its record says."""

    TIMEOUT = "It ran past its timeout."
    CANCEL = "The job was canceled."
    SHUTDOWN = "Its worker shut down."
    BLOCKED = "It waited for an executor that a stopped job occupied."


@dataclass(frozen=True)
class Site:
    """What the runs of one process share."""

    app: App
    board: Board
    run_coroutine: Callable[[Coroutine[Any, Any, Any]], Any] = asyncio.run
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    interrupting: threading.RLock = field(default_factory=threading.RLock)
    pid: int = field(default_factory=os.getpid)


class RunHost:
    """The defaults are on the class, since most runs change none of them."""

    site: Site
    claim: Claim
    policy: Policy
    cell: int
    interrupted: Interruption | None = None
    pending: Interruption | None = None
    """An interrupt that waits for a step to end."""
    work: SpawnedWork | None = None
    is_over = False
    enqueued = 0
    stalled_until = 0.0
    queued_for = 0.0
    steps_under_way = 0
    has_yielded = False
    _budget_ends = _paused_until = 0.0

    def interrupt(self, why: Interruption) -> None:
        raise NotImplementedError

    def spawned_work(self) -> SpawnedWork | None:
        if self.is_over:
            return None
        self.work = self.work or SpawnedWork()
        return self.work

    def sender(self, url: str) -> str:
        """What a run leaves running enqueues as any producer does, unless the run was stopped."""
        is_checked = url == self.site.app.link.url and (self.interrupted or not self.is_over)
        return f"{self.claim.job_id} {self.claim.token}" if is_checked else ""

    def stop(self) -> NoReturn:
        self.interrupt(Interruption.CANCEL)
        raise RunEnded

    def expect_room(self, seconds: float) -> None:
        now = time.monotonic()
        self._pause_timeout(now, now + seconds)
        self.stalled_until = max(self.stalled_until, now + seconds + _STALL_LINGERS)

    def wait_for_room(self, seconds: float) -> None:
        self.expect_room(seconds)
        time.sleep(seconds)

    def has_queued(self, since: float) -> None:
        if self.queued_for < _LONGEST_QUEUEING:
            self.queued_for += self._pause_timeout(since, time.monotonic())

    def _pause_timeout(self, start: float, end: float) -> float:
        """Several tasks of one job may wait side by side, and each moment counts once."""
        seconds = end - max(start, self._paused_until)
        if seconds <= 0 or self.interrupted or self.is_over:
            return 0
        self._paused_until = end
        self.site.board.deadline[self.cell] += seconds
        return seconds

    def hold_lock(self, lock: object, release: Callable[[], object]) -> bool:
        work = None if self.is_over else self.work
        return bool(work and work.hold_lock(lock, release, is_stopped=bool(self.interrupted)))

    @contextmanager
    def step_under_way(self, *, once: bool) -> Iterator[None]:
        unrepeatable_steps = self.site.board.unrepeatable_steps
        with self.site.interrupting:
            if self.pending and not (self.interrupted or self.steps_under_way):
                self.interrupt(self.pending)
                raise RunEnded
            self.steps_under_way += 1
            unrepeatable_steps[self.cell] += once and not self.is_over
        try:
            yield
        finally:
            with self.site.interrupting:
                self.steps_under_way -= 1
                unrepeatable_steps[self.cell] -= once and not self.is_over

    def read_step(self, name: str) -> StepRecord | None:
        return self._write("read", name)

    def begin_step(self, name: str) -> StepRecord | None:
        return self._write("begin", name)

    def record_step(self, name: str, result: bytes) -> None:
        self._write("record", name, result)

    def abandon_step(self, name: str) -> None:
        self._write("abandon", name)

    def progress(self, done: int, total: int | None) -> None:
        self._write("progress", done, "" if total is None else total)

    def in_transaction(self) -> bool:
        return self.site.app.open_transaction() is not None

    def is_fatal(self, error: Exception) -> bool:
        url = self.site.app.link.safe_url
        return verdicts.after_error(self.claim, self.policy, error, 0, url).ending is Ending.DEAD

    def to_thread(self, function: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        return self.site.app.to_thread(function, *args)

    def checkpoint(self, cursor: bytes) -> None:
        self._write("checkpoint", cursor)
        notes, board, now = self.claim.notes, self.site.board, time.monotonic()
        if cursor != notes.cursor:
            self.claim = self.claim._replace(
                notes=notes._replace(cursor=cursor, failures=0, crashes=0, lapses=0, outages=0)
            )
        if not self.interrupted:
            board.deadline[self.cell] = now + verdicts.timeout_of(self.policy)
        self._budget_ends = self._budget_ends or now + self.policy.run_budget
        if now >= self._budget_ends or board.is_winding_down():
            self.has_yielded = True
            raise RunEnded

    def _write(self, action: str, *args: str | bytes | int) -> StepRecord | None:
        """Waits out an outage with the job's clock stopped. One that outlasts the lease ends the process."""
        while True:
            began = time.monotonic()
            try:
                return journal.write(self.site.app.link, self.claim, action, *args)
            except Unavailable:
                self._pause_timeout(began, time.monotonic() + RETRY_SECONDS)
                time.sleep(RETRY_SECONDS)
            except LeaseLost:
                break
        self.stop()
