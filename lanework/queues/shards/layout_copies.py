"""Copies of the layout in slots that the app's prefix alone decides.

A new process knows only the first shard. If that is down, any copy names the others.
"""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from itertools import count
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from lanework.queues.connection.client import Client
from lanework.queues.connection.connection import AsyncConnection, Connection, SyncConnection
from lanework.queues.connection.errors import Outage
from lanework.queues.connection.keys import Key
from lanework.queues.connection.pool import run_sync
from lanework.queues.connection.url import Endpoint, hash_tag
from lanework.queues.operations import Operation, Request
from lanework.queues.shards.connections import Primaries, pool_for
from lanework.queues.shards.layout import FIELDS, Layout, StoredLayout, with_tag
from lanework.values.errors import ConfigError, Unavailable

_COPIES = 8


def write_copies(first: Client, layout: Layout, down: Collection[Endpoint | None] = ()) -> None:
    """Leaves out those whose primary does not answer."""

    async def write() -> None:
        with closing(_Asker(first, SyncConnection, down)) as asker:
            for key in _keys_of_copies(first.prefix):
                await asker.ask("HSET", key, *(part for field in layout.fields.items() for part in field))

    look_up_primaries(first)
    run_sync(write())


def look_up_primaries(first: Client) -> None:
    """Brings `last_primary_of` up to date, if any node answers."""
    with suppress(Outage):
        run_sync(first.topology.find_primary(SyncConnection))


def find_layout(first: Client) -> Operation[tuple[Layout, bool]]:
    """Also says whether the first shard failed to answer. It waits for that only if no other does."""
    stored = StoredLayout(first)
    with suppress(Unavailable):
        return (yield from stored.read.requests(retry=False)), False
    found: Layout | None = yield Request(
        lambda: run_sync(_read(first, SyncConnection)), lambda: _read(first, AsyncConnection)
    )
    return found or (yield from stored.read.requests()), bool(found)


async def _read(first: Client, kind: type[Connection]) -> Layout | None:
    with closing(_Asker(first, kind, [first.topology.last_primary_of(first.prefix)])) as asker:
        if not (copy := await asker.first_layout(_keys_of_copies(first.prefix))):
            return None
        # A copy may be out of date, so a shard has the last word.
        prefixes = (copy.prefix_of(address, first.prefix) for address in range(1, copy.count))
        return await asker.first_layout(map(Key.settings.under, prefixes))


class _Asker:
    """Tries each command once, and no more on a primary that has failed."""

    def __init__(self, first: Client, kind: type[Connection], down: Collection[Endpoint | None]) -> None:
        self._topology, self._primaries, self._kind = first.topology, Primaries(first), kind
        self._down = {*down}

    async def ask(self, command: str, key: str, *args: object) -> Any:
        if not (endpoint := self._topology.last_primary_of(key)) or endpoint in self._down:
            return None
        calls = self._primaries.pools_at(endpoint)
        try:
            return await calls.call(pool_for(calls, self._kind), (command, key, *args), False, None, False)
        except (Unavailable, ConfigError):  # The ACL of an app with one shard need not allow these keys.
            self._down.add(endpoint)
            return None

    async def first_layout(self, keys: Iterable[str]) -> Layout | None:
        for key in keys:
            if (fields := await self.ask("HMGET", key, *FIELDS)) and fields[0]:
                return Layout.parse(*fields)
        return None

    def close(self) -> None:
        self._primaries.close()


def _keys_of_copies(prefix: str) -> list[str]:
    """One in each eighth of the slots."""
    found: dict[int, str] = {}
    numbers = count()
    while len(found) < _COPIES:
        key = Key.layout.under(with_tag(prefix, f"{hash_tag(prefix)}.layout{next(numbers)}"))
        found.setdefault(key_slot(key.encode()) * _COPIES // REDIS_CLUSTER_HASH_SLOTS, key)
    return [*found.values()]
