"""One child as its supervisor sees it: when to hand back its claims, retire it or kill it."""

import os
import time
from dataclasses import dataclass
from enum import Enum, auto

from lanework.queues import crew
from lanework.queues.claims import MOST_CLAIMS
from lanework.workers.board import DONE, ISOLATED, ON_LOOP, ON_THREAD, WAITING, Board, Cell
from lanework.workers.isolation import INTERRUPT_GRACE
from lanework.workers.logs import log
from lanework.workers.orders import Orders
from lanework.workers.processes import Subordinate
from lanework.workers.settings import WorkerSettings

NEIGHBOURS_GRACE = 10.0
_RUNNING = (ON_THREAD, ON_LOOP, ISOLATED)
_EXIT_SECONDS = 3.0
_SILENT_SECONDS = 0.7
_HANDBACK_MARGIN = 0.01


class Blame(Enum):
    CRASH = auto()
    TIMEOUT = auto()
    SUSPECT = auto()
    """It was running while its process or loop stood still. Isolation will show who did that."""


@dataclass(frozen=True)
class Charge:
    cell: Cell
    blame: Blame


class Ward:
    def __init__(self, settings: WorkerSettings, url: str, worker: str, lease: float) -> None:
        self.holder = crew.new_holder()
        self.board = board = Board.create(settings.threads + settings.async_jobs + MOST_CLAIMS)
        self.lease_lost = False
        self.queues: list[str] = []
        orders = Orders(settings, url, worker, self.holder, os.getpid(), board.descriptor, board.cells)
        try:
            self.process = Subordinate(
                ["lanework.workers.child"], environment=orders.environment(), descriptors=(board.descriptor,)
            )
        finally:
            board.close()
        self._lease = lease
        self._handed_back: set[Cell] = set()
        self._canceled_at: dict[tuple[str, str], float] = {}
        self._stuck_since: float | None = None
        self._charges: list[Charge] | None = None

    def late_to_start(self) -> list[Cell]:
        """Claims that the child will no longer start, each reported once."""
        now = time.monotonic() - _HANDBACK_MARGIN
        late = {cell for cell in self.board.cells_in(WAITING) if cell.start_by < now}
        fresh, self._handed_back = late - self._handed_back, late
        return sorted(fresh, key=lambda cell: cell.job_id, reverse=True)

    def watch(self, canceling: frozenset[str]) -> None:
        board, now = self.board, time.monotonic()
        if self._charges is not None:
            return
        if self.has_lapsed():
            self.kill()
            return
        # A child that has drained may be kept from exiting by a thread of the app's.
        patience = _EXIT_SECONDS if board.draining and not board.is_busy() else self._lease
        if board.ready and now - board.alive_at > patience and not board.has_any(*_RUNNING):
            log.warning("Process %d does not answer, and is killed.", self.process.pid)
            self.kill()
            return

        if not canceling and now - INTERRUPT_GRACE <= board.first_deadline():
            self._stuck_since = None
            return

        running = board.cells_in(*_RUNNING)
        canceled = [cell for cell in running if cell.job_id in canceling]
        self._canceled_at = {cell[2:4]: self._canceled_at.get(cell[2:4], now) for cell in canceled}
        for cell in canceled:
            board.cancel(cell)
        stuck = [
            cell
            for cell in running
            if cell.state != ISOLATED
            and now - INTERRUPT_GRACE > self._canceled_at.get(cell[2:4], cell.deadline)
        ]
        if not stuck:
            self._stuck_since = None
            return
        if self._stuck_since is None:
            self._stuck_since, board.draining = now, True
            log.warning("Job %s does not stop, so process %d is retired.", stuck[0].job_id, self.process.pid)
        neighbours = len(running) > len(stuck) or board.has_any(DONE)
        if not neighbours or now > self._stuck_since + NEIGHBOURS_GRACE:
            self.kill(self._judge(running, stuck, now))

    def kill(self, charges: list[Charge] | None = None) -> None:
        """Jobs that are not charged go back with nothing spent."""
        self._charges = charges or []
        self.process.kill()

    def charges(self) -> list[Charge] | None:
        """For a child that has died. None if that was neither ordered nor due to its lease."""
        if self._charges is None and self.has_lapsed():
            return []
        return self._charges

    def crash_charges(self) -> list[Charge]:
        return [Charge(cell, Blame.CRASH) for cell in self.board.cells_in(ON_THREAD, ON_LOOP)]

    def has_lapsed(self) -> bool:
        return self.lease_lost or 0 < self.board.lease_until < time.monotonic()

    def _judge(self, running: list[Cell], stuck: list[Cell], now: float) -> list[Charge]:
        if now - self.board.alive_at > _SILENT_SECONDS:
            suspects = [cell for cell in running if cell.state != ISOLATED]
        elif now - self.board.loop_alive_at > _SILENT_SECONDS:
            suspects = [cell for cell in running if cell.state == ON_LOOP]
        else:
            suspects = []
        if len(suspects) == 1:
            suspects = [cell for cell in suspects if cell not in stuck]
        return [Charge(cell, Blame.SUSPECT) for cell in suspects] + [
            Charge(cell, Blame.TIMEOUT) for cell in stuck if cell not in suspects
        ]
