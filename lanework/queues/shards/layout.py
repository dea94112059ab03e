"""How many shards an app has, and their hash tags. Every shard's settings hold this."""

from __future__ import annotations

import time
from dataclasses import dataclass

from lanework.queues.connection.keys import Key
from lanework.queues.connection.url import hash_tag
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.scripts import number, text
from lanework.queues.shards.placement import PERMITS, made_at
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

    @classmethod
    def parse(cls, count: bytes | None, tags: bytes | None, since: bytes | None) -> Layout:
        if not count:
            return cls()
        plain = text(count).removesuffix(GROWING)
        return cls(int(plain), tuple(text(tags).split()), number(since), plain != text(count))

    @property
    def fields(self) -> dict[str, str]:
        return dict(zip(FIELDS, (self.stored_count, " ".join(self.tags), str(self.since)), strict=True))

    @property
    def stored_count(self) -> str:
        return f"{self.count}{GROWING * self.is_growing}"

    def may_be_elsewhere(self, name: str) -> bool:
        """Whether a receipt or an ended batch with this id may be where an earlier number put it."""
        return time.time() < self.since + _RECENT_SECONDS and made_at(name) <= self.since + 1

    def prefix_of(self, address: int, first_prefix: str) -> str:
        return with_tag(first_prefix, self.tags[-1 if address == PERMITS else address])


def with_tag(prefix: str, tag: str) -> str:
    return prefix.replace(f"{{{hash_tag(prefix)}}}", f"{{{tag}}}", 1)


class StoredLayout(Subject):
    @operation
    def read(self, *, retry: bool = True) -> Operation[Layout]:
        key = Key.settings.under(self._client.prefix)
        return Layout.parse(*(yield self._command("HMGET", key, *FIELDS, retry=retry)))
