"""A worker's part in running the jobs that stock RQ or the direct call wrote."""

import base64
from functools import lru_cache
from typing import Literal

from lanework.app import App
from lanework.queues.claims.claims import Claim, Failure, How, Outcome
from lanework.rq import importing
from lanework.rq.options import RQOptions
from lanework.tasks.options import Policy
from lanework.values.errors import ConfigError
from lanework.workers import retry_policy
from lanework.workers.logs import log

_options = lru_cache(maxsize=64)(RQOptions.decode)


def import_jobs(app: App, queue: str) -> bool:
    """Adopt the jobs at the front of a ready list. Returns True if that moved any."""
    try:
        return _round(app, queue, "queued").moved > 0
    except ConfigError:  # The supervisor meets it too, and reports it.
        return False


def _round(app: App, queue: str, where: Literal["queued", "deferred"], offset: int = 0) -> importing.Round:
    done = importing.import_jobs(app, queue, where, retry_policy.UNKNOWN_TASK_PATIENCE, offset)
    for job_id in done.not_repeated:
        log.warning(
            "Job %s was enqueued again and does not run: it has finished, and its idempotency key still "
            "stands. To run it again, give it another key.",
            job_id,
        )
    return done


class DeferredImports:
    """Adopts the jobs that are in no ready list: they use depends_on, or their task was unknown."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._offsets: dict[str, int] = {}

    def look(self) -> bool:
        queues = importing.queues_with_deferred(self._app)
        self._offsets = {queue: self._offsets.get(queue, 0) for queue in queues}
        return any([self._look_at(queue) for queue in queues])  # noqa: C419  (each queue gets its turn)

    def _look_at(self, queue: str) -> bool:
        """The oldest jobs each time, and the rest a page at a time, since they may have an hour to wait."""
        first = _round(self._app, queue, "deferred")
        if first.moved:
            return True
        offset = max(self._offsets[queue], first.looked_at)
        later = _round(self._app, queue, "deferred", offset)
        self._offsets[queue] = offset + later.looked_at - later.moved if later.looked_at else 0
        return later.moved > 0


def policy_for(policy: Policy, stock: bytes) -> Policy:
    return _options(stock).applied_to(policy)


def before_start(claim: Claim, policy: Policy) -> Outcome | None:
    """An option that cannot be honoured is refused at the job's turn, so it keeps its place in its lane."""
    if refusal := _options(claim.metadata.stock or b"").refusal:
        return retry_policy.dead(claim, policy, Failure("UnsupportedOption", refusal))
    return retry_policy.before_start(claim, policy)


def result_details(result: bytes) -> How:
    return {"rq_result": base64.b64encode(result)}
