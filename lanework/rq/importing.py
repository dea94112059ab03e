"""Imports the jobs that RQ's clients or the direct call wrote: read them, plan for each, and apply that."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from lanework.app import App
from lanework.queues.claims.values import Claim, RunFailure
from lanework.queues.imports.imports import Source
from lanework.rq.plans import Planner

log = logging.getLogger("lanework")

# A small payload can unpack to 8 MiB, so bytes alone do not bound a page.
_PLANNING_SECONDS = 0.05
_MOST_PARENTS = 1000

OnDead = Callable[[Claim, RunFailure], None]


@dataclass(frozen=True)
class Progress:
    looked_at: int
    moved: int


def import_jobs(
    app: App, queue: str, source: Source, patience: float, on_dead: OnDead, offset: int = 0
) -> Progress:
    """One page. A job that no known task fits waits `patience` seconds for one."""
    page = app.store.imports.read(queue, source, offset)
    planner, plans, parents = Planner(app), [], 0
    stop_at = time.thread_time() + _PLANNING_SECONDS
    for job in page.jobs:
        plans.append(planner.plan(job))
        parents += len(plans[-1].get("after", ()))
        if time.thread_time() > stop_at or parents >= _MOST_PARENTS:
            break
    looked_at = page.looked_at - (len(page.jobs) - len(plans))
    if not (plans or page.has_unjoined):
        return Progress(looked_at, 0)
    imported = app.store.imports.apply(queue, source, plans, patience)
    for job_id in imported.not_repeated:
        log.warning(
            "Job %s was enqueued again and does not run: it has finished, and its idempotency key still "
            "stands. To run it again, give it another key.",
            job_id,
        )
    dead = app.store.claims.read_current([("", job_id) for job_id, _ in imported.dead_letters])
    for claim, (_, failure) in zip(dead, imported.dead_letters, strict=True):
        on_dead(claim, failure)
    return Progress(looked_at, imported.moved)


class BackgroundImports:
    """Imports the jobs that are in no ready list: they use depends_on, or their task was unknown.

    It also imports those near the front of a ready list, whose priority may put them before the jobs ahead.
    """

    def __init__(self, app: App, patience: float, on_dead: OnDead) -> None:
        self._app, self._patience, self._on_dead = app, patience, on_dead
        self._offsets: dict[str, int] = {}

    def look(self) -> bool:
        """Returns True if that moved any."""
        found = self._app.store.imports.queues_to_import(self._app.queue_names())
        for queue in found["queued"]:
            import_jobs(self._app, queue, "queued", self._patience, self._on_dead)
        queues = found["deferred"]
        self._offsets = {queue: self._offsets.get(queue, 0) for queue in queues}
        return any([self._look_at(queue) for queue in queues])  # noqa: C419  (no queue may be skipped)

    def _look_at(self, queue: str) -> bool:
        """The oldest jobs each time, and the rest a page at a time, since they may have an hour to wait."""
        first = import_jobs(self._app, queue, "deferred", self._patience, self._on_dead)
        if first.moved:
            return True
        offset = max(self._offsets[queue], first.looked_at)
        later = import_jobs(self._app, queue, "deferred", self._patience, self._on_dead, offset)
        self._offsets[queue] = offset + later.looked_at - later.moved if later.looked_at else 0
        return later.moved > 0
