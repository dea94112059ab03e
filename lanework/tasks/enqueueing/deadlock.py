"""Finds a job that waits to enqueue for room that only its own end can make.

Such a job fails instead of lending its slot. It may hold what the limit protects, and its other threads, its
other tasks and its `finally` blocks could run at any time.
"""

from contextlib import suppress

from lanework.queues.operations import Operation
from lanework.queues.store import Store
from lanework.tasks.run import current_control
from lanework.values.errors import Unavailable

_FIRST_CHECK_SECONDS, _CHECK_EVERY_SECONDS = 1.0, 0.5
_REMEDIES = {
    "lane": "Enqueue them in another lane than their parent's",
    "queue": "Give the job that enqueues them another queue than theirs",
    "limit": "Take that limit off the task that enqueues them",
}


class DeadlockCheck:
    """Follows one wait for room."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._check_at = _FIRST_CHECK_SECONDS

    def cause(self, waited: float, full_queue: str = "") -> Operation[str | None]:
        """Why waiting cannot help, if it cannot. `full_queue` is the one at its max_waiting, if any."""
        control = current_control()
        if waited < self._check_at or not control or not (sender := control.sender(self._store.client.url)):
            return None
        self._check_at = waited + _CHECK_EVERY_SECONDS
        with suppress(Unavailable):
            found = yield from self._store.admission.find_deadlock.requests(sender, full_queue)
            if found and (
                full_queue or (yield from self._has_filled_redis(control.enqueued * found.holders))
            ):
                held = "lane" if found.kind == "lane" else f"a slot of {found.kind}"
                return (
                    f"Waiting cannot help: this job holds {held} {found.name!r}, and the {found.jobs:,} jobs "
                    f"that would make room cannot start until it has ended. {_REMEDIES[found.kind]}."
                )
        return None

    def _has_filled_redis(self, enqueued: int) -> Operation[bool]:
        """If something else filled it, room may come back, and failing this job would not help the next."""
        usage = yield from self._store.memory.usage.requests()
        return usage.largest == "waiting_jobs" and enqueued >= usage.waiting_jobs / 4
