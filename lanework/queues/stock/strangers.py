"""Adopting the jobs that stock RQ or the direct call wrote: read, decide, and apply in one script."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from lanework.queues import scripts
from lanework.queues.scripts import text
from lanework.queues.stock.entries import named
from lanework.queues.stock.plans import Planner, Stranger

if TYPE_CHECKING:
    from lanework.app import App

# A small payload can unpack to 8 MiB, so bytes alone do not bound a round.
_PLANNING_SECONDS = 0.05
_MOST_PARENTS = 1000


class Round(NamedTuple):
    looked_at: int
    moved: int


def adopt(
    app: App, queue: str, where: Literal["queued", "deferred"], patience: float, offset: int = 0
) -> Round:
    """One bounded round. A job that no known task fits waits `patience` seconds for one."""
    looked_at, rows = scripts.unpack(scripts.run(app.link, "read_strangers", queue, where, offset))
    planner, plans, parents = Planner(app), [], 0
    stop_at = time.thread_time() + _PLANNING_SECONDS
    for job_id, seen, fields in rows:
        plans.append(planner.plan(Stranger(job_id, seen, named(fields))))
        parents += len(plans[-1].get("after", ()))
        if time.thread_time() > stop_at or parents >= _MOST_PARENTS:
            break
    request = scripts.pack((queue, where, patience * 1000, plans))
    return Round(looked_at - len(rows) + len(plans), scripts.run(app.link, "adopt", request) if plans else 0)


def queues_with_deferred(app: App) -> list[str]:
    return [text(queue) for queue in scripts.run(app.link, "find_deferred_strangers", *app.queue_names())]
