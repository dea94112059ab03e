"""What reaches the first shard though it may belong on another: RQ's jobs, direct calls, and ticks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from lanework.queues.enqueue.prepared import new_id
from lanework.queues.imports.imports import Imported, Source
from lanework.queues.jobs.records import Found, Status
from lanework.queues.operations import complete
from lanework.queues.schedules.entries import Entry
from lanework.queues.schedules.ticks import Destination, Fired, Ticks
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.keys import pointers
from lanework.queues.shards.placement import bucket_for_order, in_bucket
from lanework.queues.shards.routes.route import Route, Whole, on_first
from lanework.queues.shards.shard_set import grouped

_UNENDED = (Status.QUEUED, Status.DEFERRED, Status.STARTED)


class ShardedImports(Route):
    subject = "imports"
    read, queues_to_import = on_first(), on_first()

    def apply(
        self, queue: str, source: Source, plans: Sequence[Mapping[str, Any]], longest_wait: float
    ) -> Imported:
        first, placed, keyed = (
            self._shards[0],
            [{**plan, "options": {**plan["options"]}} for plan in plans],
            [],
        )
        for plan in (each for each in placed if "refusal" not in each):
            bucket = bucket_for_order(plan["task"], plan.get("lane"), plan["options"])
            shard = first if bucket is None else self._shards.of_bucket(bucket)
            if bucket is not None:
                plan["address"] = str(shard.address)
            if "idempotency_key" in plan["options"]:
                keyed.append(
                    (plan, pointers.key_use(self._shards, plan["task"], plan["options"] | plan, shard))
                )
        uses = [use for _, use in keyed]
        for shard, group in grouped(uses, lambda use: use.home).items():
            complete(pointers.reserve(shard, "follow-up", (), group, patient=False))
        complete(pointers.settle(self._shards, uses, "follow-up", patient=False))
        for plan, use in keyed:
            plan["options"]["pointer"] = use.stamp
            if use.owner:
                plan.pop("address", None)  # It is a duplicate, or conflicts, and so ends here.
            if use.owner and use.address:
                plan["options"]["owned_by"] = use.owner, use.conflicts
        imported = first.store.imports.apply(queue, source, placed, longest_wait)
        self._relay.from_shards([first])
        return imported


class ShardedTicks(Ticks):
    def __init__(self, whole: Any) -> None:
        self._whole: Whole = whole
        super().__init__(self._whole.shards[0].client)

    def _destination(self, entry: Entry) -> Destination:
        first = self._whole.shards[0]
        ((lane, options, last_job),) = first.store.jobs.fields(
            [text(entry.id)], ["tick_lane", "tick_options", "last_job"]
        )
        bucket = bucket_for_order(entry.task, text(lane), json.loads(options)) if options else None
        if bucket is None:
            return Destination(in_bucket(new_id(), 0))
        shard, last = self._whole.shards.of_bucket(bucket), None
        with shard.unless_down():
            last = shard.quick.jobs.find(text(last_job))
        is_last_unended = isinstance(last, Found) and last.status in _UNENDED
        return Destination(in_bucket(new_id(), bucket), (shard.address, first.address, int(is_last_unended)))

    def _send(self, *args: Any, **options: Any) -> Fired:
        fired = super()._send(*args, **options)
        self._whole.relay.from_shards([self._whole.shards[0]])
        return fired
