"""Each shard's primary and load."""

from contextlib import closing
from dataclasses import dataclass

from lanework.queues.connection.client import Client
from lanework.queues.connection.url import hash_tag
from lanework.queues.shards.growth.growth import stored_layout
from lanework.queues.shards.growth.tags import slot_of
from lanework.queues.shards.layout_copies import look_up_primaries
from lanework.queues.shards.shard_set import ShardSet
from lanework.queues.store import Store


@dataclass(frozen=True)
class ShardState:
    shard: str
    """Its number, or "permits"."""
    prefix: str
    slot: int
    primary: str
    waiting: int | None = None
    """None, like the other counts, if the shard does not answer."""
    running: int | None = None
    scheduled: int | None = None
    dead: int | None = None
    finished: int | None = None
    """Since Redis was empty."""


def describe(client: Client) -> list[ShardState]:
    layout = stored_layout(client)
    look_up_primaries(client)

    def state(name: str, prefix: str, counts: tuple[int, ...] = ()) -> ShardState:
        primary = client.topology.last_primary_of(prefix)
        return ShardState(name, prefix, slot_of(hash_tag(prefix)), str(primary or ""), *counts)

    if layout.count == 1:
        return [state("0", client.prefix, _counts(Store(client)))]
    with closing(ShardSet(client, layout)) as shards:
        return [
            state(each.name, each.client.prefix, *shards.answers(_counts, [each]))
            for each in shards.with_permits
        ]


def _counts(store: Store) -> tuple[int, ...]:
    queues, finished = store.queues.states(), sum(each.finished for each in store.stats.by_queue())
    sizes = [(each.ready + each.deferred, each.running, each.scheduled, each.dead) for each in queues]
    return *map(sum, zip((0, 0, 0, 0), *sizes, strict=True)), finished
