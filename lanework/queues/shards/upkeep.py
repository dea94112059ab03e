"""The maintenance that a shard needs only because there are others."""

from lanework.queues.connection.keys import Key
from lanework.queues.shards.keys.pointers import PointerReview
from lanework.queues.shards.layout import FIELDS
from lanework.queues.shards.messages.relay import Relay
from lanework.queues.shards.shard_set import Shard, ShardSet


class Upkeep:
    def __init__(self, shards: ShardSet, shard: Shard, relay: Relay) -> None:
        self.address, self.store = shard.address, shard.store
        self._shard, self._layout, self._relay = shard, shards.layout, relay
        self.review_pointers = PointerReview(shards, shard).step

    def relay_messages(self) -> bool:
        """Those that their senders' callers have not. Returns True if there are more."""
        return self._relay.from_shards([self._shard], most_rounds=5) is None

    def restore_layout(self) -> None:
        """Without this, a shard that has lost all its data would take callers who know of no others."""
        layout, key = self._layout, Key.settings.under(self._shard.client.prefix)
        values = layout.stored_count, " ".join(layout.tags), layout.since
        self._shard.client.pipeline([("HSETNX", key, *each) for each in zip(FIELDS, values, strict=True)])
