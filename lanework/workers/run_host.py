"""The worker's side of `current()`: steps, checkpoints and progress."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

from lanework.queues import journal
from lanework.queues.claims import Claim, Ending, LeaseLost
from lanework.tasks.errors import Unavailable
from lanework.tasks.options import Policy
from lanework.tasks.run import RunEnded
from lanework.tasks.steps import StepRecord
from lanework.workers import verdicts
from lanework.workers.outages import RETRY_SECONDS

if TYPE_CHECKING:
    from lanework.workers.execution import Site


class RunHost:
    __slots__ = ("budget_ends", "cell", "claim", "enqueued", "policy", "site")

    site: Site
    claim: Claim
    policy: Policy
    cell: int
    budget_ends: float
    enqueued: int

    def sender(self, url: str) -> str:
        return f"{self.claim.job_id} {self.claim.token}" if url == self.site.app.link.url else ""

    def stop(self) -> NoReturn:
        raise RunEnded

    def wait_for_room(self, seconds: float) -> None:
        self.site.board.deadline[self.cell] += seconds
        time.sleep(seconds)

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
        return verdicts.after_error(self.claim, self.policy, error, 0).ending is Ending.DEAD

    def to_thread(self, function: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        return self.site.app.to_thread(function, *args)

    def checkpoint(self, cursor: bytes) -> None:
        self._write("checkpoint", cursor)
        notes, board, now = self.claim.notes, self.site.board, time.monotonic()
        if cursor != notes.cursor:
            self.claim = self.claim._replace(
                notes=notes._replace(cursor=cursor, failures=0, crashes=0, lapses=0)
            )
        board.deadline[self.cell] = now + verdicts.timeout_of(self.policy)
        self.budget_ends = self.budget_ends or now + self.policy.run_budget
        if now >= self.budget_ends or board.draining:
            raise RunEnded

    def _write(self, action: str, *args: str | bytes | int) -> StepRecord | None:
        """Waits out an outage with the job's clock stopped. One that outlasts the lease ends the process."""
        deadlines = self.site.board.deadline
        while True:
            began = time.monotonic()
            try:
                return journal.write(self.site.app.link, self.claim, action, *args)
            except LeaseLost:
                raise RunEnded from None
            except Unavailable:
                deadlines[self.cell] += time.monotonic() - began + RETRY_SECONDS
                time.sleep(RETRY_SECONDS)
