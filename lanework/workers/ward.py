"""One child as its supervisor sees it: whether it works, and when to hand back its claims or kill it."""

import os
import time

from lanework.queues import crew
from lanework.queues.claims import MOST_CLAIMS
from lanework.workers.blame import Blame, Charge, charge_all
from lanework.workers.board import RUNNING, WAITING, Board, Cell
from lanework.workers.logs import log
from lanework.workers.orders import Orders
from lanework.workers.overseer import Overseer
from lanework.workers.processes import START_LIMIT, Subordinate
from lanework.workers.settings import WorkerSettings

_EXIT_SECONDS = 3.0
_HANDBACK_MARGIN = 0.01
_CATCH_UP_SECONDS = 1.0  # A process that was held up by a job needs a moment to answer again.


class Ward:
    def __init__(
        self, settings: WorkerSettings, url: str, worker: str, lease: float, *, is_spare: bool
    ) -> None:
        self.holder = crew.new_holder()
        self.is_spare = is_spare
        self.board = board = Board.create(settings.threads + settings.async_jobs + MOST_CLAIMS)
        self.lease_lost = False
        self.queues: list[str] = []
        now = time.monotonic()
        orders = Orders(settings, url, worker, self.holder, os.getpid(), board.descriptor, board.cells, now)
        try:
            self.process = Subordinate(
                ["lanework.workers.child"], environment=orders.environment(), descriptors=(board.descriptor,)
            )
        finally:
            board.close()
        self._lease = lease
        self._ready_by = now + START_LIMIT
        self._excused_at = now
        self._overseer = Overseer(board, settings.stop_limit)
        self._handed_back: set[Cell] = set()
        self._stuck: set[tuple[str, str]] = set()
        self._charges: list[Charge] | None = None
        self._blame: Blame | None = None

    @property
    def is_killed(self) -> bool:
        return self._blame is not None

    def takes_jobs(self) -> bool:
        return bool(self.board.answered_calls) and not (self.is_killed or self.board.draining)

    def is_finishing_jobs(self) -> bool:
        return bool(self.board.draining) and not self.is_killed and self.board.is_busy()

    def late_to_start(self) -> list[Cell]:
        """Claims that the child will no longer start, each reported once."""
        now = time.monotonic() - _HANDBACK_MARGIN
        late = {cell for cell in self.board.cells_in(WAITING) if cell.start_by < now}
        fresh, self._handed_back = late - self._handed_back, late
        return sorted(fresh, key=lambda cell: cell.job_id, reverse=True)

    def newly_stuck(self) -> list[Cell]:
        """Jobs that do not stop, each reported once."""
        fresh = [cell for cell in self._overseer.stuck if cell.run not in self._stuck]
        self._stuck = {cell.run for cell in self._overseer.stuck}
        return fresh

    def watch(self, canceling: frozenset[str], *, may_retire: bool) -> None:
        board, now = self.board, time.monotonic()
        if self.is_killed:
            return
        # A child that has drained may be kept from exiting by a thread of the app's.
        patience = _EXIT_SECONDS if board.draining and not board.is_busy() else self._lease
        is_silent = now - board.alive_at > patience if board.ready else now > self._ready_by
        is_silent = is_silent or any(now - cell.start_by > self._lease for cell in self._handed_back)
        if not is_silent or board.has_any(*RUNNING):
            self._excused_at = now
        if self.has_lapsed():
            self.kill(Blame.LEASE)
        elif now - self._excused_at > _CATCH_UP_SECONDS:
            log.warning("Process %d does not answer, and is killed.", self.process.pid)
            self.kill(Blame.LEASE)
        elif (charges := self._overseer.look(canceling, may_retire=may_retire)) is not None:
            self._charges = charges
            self.kill(Blame.NEIGHBOUR)

    def kill(self, blame: Blame) -> None:
        self._blame = blame
        self.process.kill()

    def charges(self) -> list[Charge] | None:
        """For a child that has died. None if that was neither ordered nor due to its lease."""
        blame = self._blame or (Blame.LEASE if self.has_lapsed() else None)
        if blame is None:
            return None
        # A job may have ended between the decision and the kill.
        running = {charge.cell.run: charge for charge in charge_all(self.board, blame)}
        decided = {charge.cell.run: charge for charge in self._charges or ()}
        return [decided.get(run, charge) for run, charge in running.items()]

    def has_lapsed(self) -> bool:
        return self.lease_lost or 0 < self.board.lease_until < time.monotonic()
