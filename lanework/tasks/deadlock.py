"""Finds a job that waits to enqueue for room that only its own end can make.

Such a job fails instead of lending its slot. It may hold what the limit protects, and its other threads, its
other tasks and its `finally` blocks could run at any time.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from lanework.queues.scripting import scripts
from lanework.tasks.run import current_host
from lanework.values.errors import Unavailable

if TYPE_CHECKING:
    from lanework.app import App

_FIRST_CHECK_SECONDS, _CHECK_EVERY_SECONDS = 1.0, 0.5
_REMEDIES = {
    "lane": "Enqueue them in another lane than their parent's",
    "queue": "Give the job that enqueues them another queue than theirs",
    "limit": "Take that limit off the task that enqueues them",
}


class DeadlockCheck:
    """Follows one wait for room."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._check_at = _FIRST_CHECK_SECONDS

    def cause(self, waited: float, full_queue: str = "") -> str | None:
        """Why waiting cannot help, if it cannot. `full_queue` is the one at its max_waiting, if any."""
        store, host = self._app.store, current_host()
        if waited < self._check_at or not host or not (sender := host.sender(store.client.url)):
            return None
        self._check_at = waited + _CHECK_EVERY_SECONDS
        with suppress(Unavailable):
            if found := scripts.run(store.client, "enqueue/find_deadlock", sender, full_queue, retry=False):
                (kind, name), (jobs, holders) = map(scripts.text, found[:2]), found[2:]
                if full_queue or self._has_filled_redis(host.enqueued * holders):
                    held = f"lane {name!r}" if kind == "lane" else f"a slot of {kind} {name!r}"
                    return (
                        f"Waiting cannot help: this job holds {held}, and the {jobs:,} jobs that would make "
                        f"room cannot start until it has ended. {_REMEDIES[kind]}."
                    )
        return None

    def _has_filled_redis(self, enqueued: int) -> bool:
        """Where something else has, that may pass. And the next job would only fail in the same way."""
        parts = self._app.store.memory.usage(self._app.store.memory.read().used)
        return parts.largest == "waiting_jobs" and enqueued >= parts.waiting_jobs / 4
