"""Adopting the jobs that stock RQ or the direct call wrote: read, decide, and apply in one script."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from lanework.queues.schedules.entries import named
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.rq.plans import Planner, RQJob

if TYPE_CHECKING:
    from lanework.app import App

# A small payload can unpack to 8 MiB, so bytes alone do not bound a round.
_PLANNING_SECONDS = 0.05
_MOST_PARENTS = 1000


class Round(NamedTuple):
    looked_at: int
    moved: int
    not_repeated: tuple[str, ...] = ()
    """Finished jobs that were enqueued again, and do not run because their idempotency key still stands."""


def import_jobs(
    app: App, queue: str, where: Literal["queued", "deferred"], patience: float, offset: int = 0
) -> Round:
    """One bounded round. A job that no known task fits waits `patience` seconds for one."""
    reply = scripts.run(app.store.client, "imports/read_rq_jobs", queue, where, offset)
    looked_at, rows, any_unjoined = scripts.unpack(reply)
    planner, plans, parents = Planner(app), [], 0
    stop_at = time.thread_time() + _PLANNING_SECONDS
    for job_id, seen, fields in rows:
        plans.append(planner.plan(RQJob(job_id, seen, named(fields))))
        parents += len(plans[-1].get("after", ()))
        if time.thread_time() > stop_at or parents >= _MOST_PARENTS:
            break
    looked_at -= len(rows) - len(plans)
    if not (plans or any_unjoined):
        return Round(looked_at, 0)
    moved, not_repeated = scripts.run(
        app.store.client, "imports/import_jobs", scripts.pack((queue, where, patience * 1000, plans))
    )
    return Round(looked_at, moved, tuple(map(text, not_repeated)))


def queues_with_deferred(app: App) -> list[str]:
    return [
        text(queue) for queue in scripts.run(app.store.client, "imports/find_deferred", *app.queue_names())
    ]
