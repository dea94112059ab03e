"""The terms of limits and queues, which all workers take from the one that began to serve last."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanework.queues.connection.keys import Key
from lanework.queues.scripting import scripts
from lanework.queues.subject import Subject
from lanework.tasks.limit import Limit

if TYPE_CHECKING:
    from lanework.app import App


def declared_by(app: App) -> bytes:
    """Every task with its limits, sorted so that all workers of one release send the same bytes."""
    return scripts.pack(
        {name: list(map(_terms, app.tasks[name].policy.limits)) for name in sorted(app.tasks)}
    )


def queue_concurrency(app: App) -> dict[str, int]:
    return {name: queue.concurrency for name, queue in app.queues.items() if queue.concurrency}


class Terms(Subject):
    def enforce(self) -> bool:
        """Does a slice of what a change of terms has left to do. Returns True if there is more."""
        is_pending = any(
            self._client.call("HMGET", Key.limits.under(self._client.prefix), "review", "reopening")
        )
        return is_pending and bool(scripts.run(self._client, "limits/enforce_terms"))


def _terms(limit: Limit) -> tuple[str, int, int, float, bool]:
    starts, period = (limit.rate.starts, limit.rate.period * 1000) if limit.rate else (0, 0)
    return limit.name, limit.concurrency or 0, starts, period, limit.per_tenant
