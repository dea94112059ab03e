"""One job on its way to a shard."""

from dataclasses import dataclass, field
from typing import Any

from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.shards.keys.pointers import KeyUse, key_use
from lanework.queues.shards.placement import bucket_for, bucket_of_id
from lanework.queues.shards.shard_set import Shard, ShardSet


@dataclass(slots=True)
class Offer:
    job: Prepared[Any]
    id: str
    wanted: Shard
    shard: Shard
    """Where it is sent. That is not where it belongs if a job on another shard has its key."""
    key: KeyUse | None
    options: dict[str, Any] = field(default_factory=dict)
    """Those that take the place of the job's own."""
    is_linked: bool = False
    has_ended_batch: bool = False
    refusal: tuple[bytes, bytes] | None = None
    """Why its parents rule it out, unless it is a duplicate."""
    job_id: str = ""
    """The id that stands for it, once it is accepted."""
    alive_at: int = 0

    @property
    def used_key(self) -> KeyUse:
        assert self.key
        return self.key

    @property
    def is_doubtful(self) -> bool:
        if self.key and self.key.owner:
            return self.key.conflicts or "callback_of" in self.job.options
        return self.has_ended_batch

    @property
    def queue_check(self) -> tuple[object, ...]:
        """As shards/keys/reserve.lua takes it."""
        job, options = self.job, self.job.options
        is_due = not ("delay" in options or "at" in options or "after" in options or "debounce" in options)
        return job.queue, job.lane or False, is_due, self.options.get("max_waiting", False)

    def as_sent(self) -> Prepared[Any]:
        options = self.options
        if self.key:
            options = options | {"pointer": self.key.stamp}
            if self.shard is not self.wanted or self.refusal:
                options["is_repeat"] = True
        return self.job.with_options(options) if options else self.job


def new_offer(shards: ShardSet, job: Prepared[Any], job_id: str) -> Offer:
    bucket = bucket_for(job)
    shard = shards.of_bucket(bucket_of_id(job_id) if bucket is None else bucket)
    key = key_use(shards, job.task, job.options, shard) if "idempotency_key" in job.options else None
    offer = Offer(job, job_id, shard, shard, key)
    if most := job.options.get("max_waiting"):
        offer.options["max_waiting"] = share_of(most, shards)
    return offer


def share_of(amount: int, shards: ShardSet) -> int:
    return -(-amount // len(shards))
