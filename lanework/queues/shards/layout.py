"""How many shards an app has, and their hash tags. The first shard's settings hold this."""

from __future__ import annotations

import time
from dataclasses import dataclass

from lanework.queues.connection.keys import Key
from lanework.queues.connection.url import hash_tag
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.scripts import number, text
from lanework.queues.shards.placement import PERMITS
from lanework.queues.subject import Subject

FIELDS = ("shards", "shard_tags", "shards_since")
GROWING = "?"
"""Follows the number while `lanework shards set` is at work, so that every other caller is refused."""

_RECENT_SECONDS = 2 * 86400


@dataclass(frozen=True)
class Layout:
    count: int = 1
    tags: tuple[str, ...] = ()
    """Each shard's, and then that of the permits. Empty while there is one shard."""
    since: int = 0
    """When the number last changed, in seconds."""
    is_growing: bool = False

    @property
    def stored_count(self) -> str:
        return f"{self.count}{GROWING * self.is_growing}"

    @property
    def is_recent(self) -> bool:
        """Whether receipts and ended batches may still be where an earlier number put them."""
        return time.time() < self.since + _RECENT_SECONDS

    def prefix_of(self, address: int, first_prefix: str) -> str:
        tag = self.tags[-1 if address == PERMITS else address]
        return first_prefix.replace(f"{{{hash_tag(first_prefix)}}}", f"{{{tag}}}", 1)


class StoredLayout(Subject):
    @operation
    def read(self) -> Operation[Layout]:
        count, tags, since = yield self._command("HMGET", Key.settings.under(self._client.prefix), *FIELDS)
        if not count:
            return Layout()
        plain = text(count).removesuffix(GROWING)
        return Layout(int(plain), tuple(text(tags).split()), number(since), plain != text(count))
