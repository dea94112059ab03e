"""What a supervisor decides for its children together, from their shared state."""

import time
from collections.abc import Sequence

from lanework.queues.registry.heartbeats import Health
from lanework.workers.shared_state import RUNNING, WAITING
from lanework.workers.supervisor.child_handle import ChildHandle

_SHORTEST_PATIENCE = 10.0
_MOST_SPARES = 3
_SPARE_AFTER, _SPARE_LINGERS = 0.3, 10.0


def patience(lease: float) -> float:
    """How long a worker may be unable to run jobs before it counts as stuck."""
    return max(lease, _SHORTEST_PATIENCE)


class HealthCheck:
    def __init__(self, lease: float, most_children: int) -> None:
        self._patience, self._most_children = patience(lease), most_children
        self._worked_at = time.monotonic()

    def of(self, children: Sequence[ChildHandle], *, has_excuse: bool) -> Health:
        """No child can get to work while Redis is away or the worker is stopping, which is an excuse."""
        now, takes_jobs = time.monotonic(), any(child.takes_jobs() for child in children)
        finishing = sum(child.is_finishing_jobs() for child in children)
        # With no room for a replacement the worker is only busy, as when all its threads are.
        if takes_jobs or has_excuse or finishing >= self._most_children:
            self._worked_at = now
        if now - self._worked_at > self._patience:
            return "stuck"
        return "working" if takes_jobs or finishing else "starting"


def grant_whole_worker(children: Sequence[ChildHandle], stop_limit: float) -> None:
    """Once all else has ended, the child that has waited longest to run suspects gets the whole worker."""
    wanting = [child.shared for child in children if child.shared.wants_worker]
    first = min(wanting, key=lambda shared: shared.wants_worker, default=None)
    for child in children:
        child.shared.paused = first is not None
        child.shared.has_worker = child.shared.has_worker and child.shared is first
    if first and not first.has_worker:
        is_idle = not any(child.shared.has_any(WAITING, *RUNNING) for child in children)
        first.has_worker = is_idle or time.monotonic() > first.wants_worker + stop_limit


class Spares:
    """Jobs that wait for room to enqueue can take every thread. A spare child runs other tasks then."""

    def __init__(self) -> None:
        self._could_run_at = self._needed_at = 0.0

    def review(self, children: Sequence[ChildHandle]) -> bool:
        """Returns True if another is needed."""
        now, claiming = time.monotonic(), [child for child in children if not child.shared.draining]
        spares = [child for child in claiming if child.is_spare]
        if any(child.shared.waits_for_room for child in claiming if not child.is_spare):
            self._needed_at = now
        if not claiming or not all(child.shared.waits_for_room for child in claiming):
            self._could_run_at = now
        stalled = (
            {task for child in children for task in child.shared.stalled_tasks.read()} if spares else set()
        )
        for child in spares:
            if not stalled.issubset(avoided := child.shared.avoided_tasks.read()):
                child.shared.avoided_tasks.write(sorted(stalled.union(avoided)))
            if now > self._needed_at + _SPARE_LINGERS:
                child.shared.draining = True
        return now > self._could_run_at + _SPARE_AFTER and sum(w.is_spare for w in children) < _MOST_SPARES
