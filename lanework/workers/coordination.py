"""What a supervisor decides for its children together, from what their boards say."""

import time
from collections.abc import Sequence

from lanework.queues.crew import Health
from lanework.workers.board import RUNNING, WAITING
from lanework.workers.ward import Ward

_SHORTEST_PATIENCE = 10.0
_MOST_SPARES = 3
_CLOGGED_SECONDS, _SPARE_LINGERS = 0.3, 10.0


def patience(lease: float) -> float:
    """How long a worker may be unable to run jobs before it counts as stuck."""
    return max(lease, _SHORTEST_PATIENCE)


class HealthCheck:
    def __init__(self, lease: float, most_children: int) -> None:
        self._patience, self._most_children = patience(lease), most_children
        self._worked_at = time.monotonic()

    def of(self, wards: Sequence[Ward], *, has_excuse: bool) -> Health:
        """No child can get to work while Redis is away or the worker is stopping, which is an excuse."""
        now, takes_jobs = time.monotonic(), any(ward.takes_jobs() for ward in wards)
        finishing = sum(ward.is_finishing_jobs() for ward in wards)
        # With no room for a replacement the worker is only busy, as when all its threads are.
        if takes_jobs or has_excuse or finishing >= self._most_children:
            self._worked_at = now
        if now - self._worked_at > self._patience:
            return "stuck"
        return "working" if takes_jobs or finishing else "starting"


def share_out_worker(wards: Sequence[Ward], stop_limit: float) -> None:
    """Once all else has ended, the child that has waited longest to run suspects gets the whole worker."""
    wanting = [ward.board for ward in wards if ward.board.wants_worker]
    first = min(wanting, key=lambda board: board.wants_worker, default=None)
    for ward in wards:
        ward.board.paused = first is not None
        ward.board.has_worker = ward.board.has_worker and ward.board is first
    if first and not first.has_worker:
        is_idle = not any(ward.board.has_any(WAITING, *RUNNING) for ward in wards)
        first.has_worker = is_idle or time.monotonic() > first.wants_worker + stop_limit


class Spares:
    """Jobs that wait for room to enqueue can take every thread. A spare child runs other tasks then."""

    def __init__(self) -> None:
        self._unclogged_at = self._needed_at = 0.0

    def tend(self, wards: Sequence[Ward]) -> bool:
        """Returns True if another is needed."""
        now, claiming = time.monotonic(), [ward for ward in wards if not ward.board.draining]
        spares = [ward for ward in claiming if ward.is_spare]
        if any(ward.board.clogged for ward in claiming if not ward.is_spare):
            self._needed_at = now
        if not claiming or not all(ward.board.clogged for ward in claiming):
            self._unclogged_at = now
        stalled = {task for ward in wards for task in ward.board.stalled_tasks.read()} if spares else set()
        for ward in spares:
            if not stalled.issubset(avoided := ward.board.avoided_tasks.read()):
                ward.board.avoided_tasks.write(sorted(stalled.union(avoided)))
            if now > self._needed_at + _SPARE_LINGERS:
                ward.board.draining = True
        return now > self._unclogged_at + _CLOGGED_SECONDS and sum(w.is_spare for w in wards) < _MOST_SPARES
