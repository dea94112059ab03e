"""The maintenance that a shard needs only because there are others."""

from lanework.queues.connection.keys import Key
from lanework.queues.shards.keys.pointers import PointerReview
from lanework.queues.shards.messages.relay import Relay
from lanework.queues.shards.shard_set import Shard, ShardSet


class Upkeep:
    def __init__(self, shards: ShardSet, shard: Shard, relay: Relay) -> None:
        self.shard, self.store = shard, shard.store
        self._shards, self._relay = shards, relay
        self.review_pointers = PointerReview(shards, shard).step

    def relay_messages(self) -> bool:
        """Those that their senders' callers have not. Returns True if there are more."""
        return self._relay.from_shards([self.shard], most_rounds=5) is None

    def restore_layout(self) -> None:
        """Without this, a shard that has lost all its data would take callers who know of no others."""
        key, fields = Key.settings.under(self.shard.client.prefix), self._shards.layout.fields
        self.shard.client.pipeline([("HSETNX", key, *each) for each in fields.items()])
        if self.shard is self._shards.permits:
            self._shards.write_copies()
