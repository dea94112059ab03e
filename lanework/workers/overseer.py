"""Watches another process through its board, and decides when it is to be retired or killed.

A thread in a blocking call cannot be killed, so a job that does not stop can be ended only with its process.
That waits until the process's other jobs have ended.
"""

import time

from lanework.workers.blame import Blame, Charge
from lanework.workers.board import DONE, ISOLATED, ON_LOOP, ON_THREAD, RUNNING, TO_ISOLATE, Board, Cell

_MARGIN = 1.0  # for the process to hear of a cancel, and to kill a stopped job's subprocesses
_SILENT_SECONDS = 0.7
_SHORTEST_STANDSTILL = 3.0


class Overseer:
    def __init__(self, board: Board, stop_limit: float) -> None:
        self.stuck: list[Cell] = []
        """The jobs that are past their `stop_grace`."""
        self._board, self._stop_limit = board, stop_limit
        self._canceled_at: dict[tuple[str, str], float] = {}
        self._stuck_since = 0.0

    def look(self, canceling: frozenset[str], *, may_retire: bool = True) -> list[Charge] | None:
        """Returns the charges for its running jobs if the process is to be killed now."""
        board, now = self._board, time.monotonic()
        self._find_stuck(canceling, now)
        if not self.stuck:
            self._stuck_since = 0.0
            if board.wants_replacing and may_retire:
                board.draining = True
            return None
        self._stuck_since = self._stuck_since or now
        waited, running = now - self._stuck_since, board.cells_in(*RUNNING)
        has_neighbours = self._has_neighbours(running, now)
        if not board.draining:
            # It is killed at a later look, when it can no longer have started another job.
            if may_retire or not has_neighbours or waited > self._stop_limit / 2:
                board.draining = True  # Never False: the process may have just set it itself.
            return None
        return self._judge(running, now) if waited > self._stop_limit or not has_neighbours else None

    def _find_stuck(self, canceling: frozenset[str], now: float) -> None:
        board = self._board
        if not canceling and now - _MARGIN <= board.first_deadline():
            self.stuck = []
            return
        cells = board.cells_in(*RUNNING, TO_ISOLATE)
        canceled = [cell for cell in cells if cell.job_id in canceling]
        self._canceled_at = {cell.run: self._canceled_at.get(cell.run, now) for cell in canceled}
        for cell in canceled:
            board.cancel(cell)
        self.stuck = [
            cell
            for cell in cells
            if cell.state in (ON_THREAD, ON_LOOP)
            and now - _MARGIN - cell.grace > min(self._canceled_at.get(cell.run, now), cell.deadline)
        ]

    def _has_neighbours(self, running: list[Cell], now: float) -> bool:
        """Whether another job can go on, has yet to be settled, or would be a dead letter if cut off."""
        board, stuck = self._board, {cell.run for cell in self.stuck}
        if any(cell.run not in stuck and board.unrepeatable_steps[cell.position] for cell in running):
            return True
        standstill = max(_SHORTEST_STANDSTILL, *(cell.grace for cell in self.stuck))
        if now - board.alive_at > standstill:
            return False
        is_loop_blocked = now - board.loop_alive_at > standstill
        return board.has_any(DONE) or any(
            cell.run not in stuck and not (cell.state == ON_LOOP and is_loop_blocked) for cell in running
        )

    def _judge(self, running: list[Cell], now: float) -> list[Charge]:
        """Where the interpreter or the loop stood still, any job there may have caused that."""
        board, stuck = self._board, {cell.run for cell in self.stuck}
        if now - board.alive_at > _SILENT_SECONDS:
            suspects = {cell.run for cell in running if cell.state != ISOLATED}
        elif now - board.loop_alive_at > _SILENT_SECONDS:
            suspects = {cell.run for cell in running if cell.state == ON_LOOP}
        else:
            suspects = set()
        guilty = stuck - suspects if len(suspects) > 1 else stuck
        among = len(running) - len(guilty)
        return [
            Charge(cell, Blame.TIMEOUT) if cell.run in guilty else Charge(cell, Blame.NEIGHBOUR, among)
            for cell in running
        ]
