"""Why a job waits, and what it is joined to. Each link of such a chain is read from its own job's shard."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from lanework.queues.connection.client import Client
from lanework.queues.jobs.records import JobInfo
from lanework.queues.operations import Operation
from lanework.queues.reasons.queue_reasons import QueueReasons
from lanework.queues.reasons.reasons import Reasons
from lanework.queues.reasons.relatives import Link, Relatives
from lanework.queues.reasons.why import Why
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import ShardSet, grouped


class ShardedReasons(Reasons):
    def __init__(self, whole: Any) -> None:
        self._shards: ShardSet = whole.shards
        self._route = Route(whole)
        self._by_shard = {
            shard: Reasons(
                shard.client,
                whole.jobs,
                whole.batches,
                whole.lanes,
                QueueReasons(
                    shard.client,
                    whole.queues,
                    whole.shards.permits.store.limits,
                    whole.time_series,
                    len(whole.shards),
                ),
            )
            for shard in whole.shards
        }

    @property
    def _client(self) -> Client:  # type: ignore[override]
        """It only tells the time."""
        return self._shards.lead.client

    def _link(self, job: JobInfo, now: datetime) -> Operation[tuple[Why, JobInfo | None]]:
        shard = (yield from self._route._locate.requests([job.id]))[job.id]
        return (yield from self._by_shard[shard]._link(job, now))


class ShardedRelatives(Relatives):
    def __init__(self, whole: Any) -> None:
        self._jobs, self._route = whole.jobs, Route(whole)

    def count_dependents(self, ids: Sequence[str]) -> int:
        located = self._route._locate(ids)
        groups = grouped(located, located.__getitem__).items()
        return sum(shard.store.relatives.count_dependents(group) for shard, group in groups)

    def _links_of(self, job: JobInfo) -> list[Link]:
        return self._route._locate([job.id])[job.id].store.relatives._links_of(job)
