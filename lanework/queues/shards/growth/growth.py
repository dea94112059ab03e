"""Raises the number of shards.

While it works, each shard's stored number ends in a mark that no other caller gives, so all of those are
refused. The first shard, which they ask for the number, is marked first and cleared last. A run that was cut
short therefore leaves the app stopped, and the next run completes it.
"""

from dataclasses import dataclass, replace

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.connection.url import hash_tag
from lanework.queues.operations import complete
from lanework.queues.scripting import scripts
from lanework.queues.shards.growth import moves, tags
from lanework.queues.shards.growth.obstacles import obstacles
from lanework.queues.shards.layout import Layout
from lanework.queues.shards.layout_copies import find_layout, write_copies
from lanework.queues.shards.placement import MOST_SHARDS
from lanework.queues.shards.shard_set import Shard, ShardSet
from lanework.queues.store import Store
from lanework.values.errors import ConfigError, InvalidState, InvalidValue

_EARLIER, _IS_MOVING = "shards_before", "shards_moving"


@dataclass(frozen=True)
class Growth:
    moved_jobs: int
    keys: int


def grow(client: Client, count: int) -> Growth | None:
    """Returns None if the app has that many shards already."""
    layout = stored_layout(client)
    if not 1 <= count <= MOST_SHARDS:
        raise InvalidValue(f"The number of shards must be from 1 to {MOST_SHARDS}, not {count}.")
    if layout.is_growing and count != layout.count:
        raise InvalidState(
            f"A change to {layout.count} shards was cut short. Run `lanework shards set {layout.count}`."
        )
    if count < layout.count:
        raise InvalidState(f"The app has {layout.count} shards, and that number can only be raised.")
    if count == layout.count and not layout.is_growing:
        return None
    shards = ShardSet(client, layout if layout.is_growing else _begin(client, layout, count))
    try:
        return _complete(client, shards)
    finally:
        shards.close()


def stored_layout(client: Client) -> Layout:
    if not client.cluster:
        raise ConfigError(
            f"Shards need a Redis Cluster, and {client.safe_url} does not start with redis+cluster://."
        )
    return complete(find_layout(client))[0]


def _begin(client: Client, old: Layout, count: int) -> Layout:
    if old.count == 1:
        _refuse(obstacles([Store(client)]), count)
    else:
        shards = ShardSet(client, old)
        client.on_close.append(shards.close)
        _refuse(obstacles([shard.store for shard in shards]), count)
    primaries, known = tags.slots_by_primary(client), old.tags[:-1] or (hash_tag(client.prefix),)
    chosen = (*known, *tags.more_tags(primaries, [*known], count - old.count, taken=old.tags))
    permits = old.tags[-1] if old.tags else tags.tag_for_permits(primaries, chosen)
    growing = Layout(count, (*chosen, permits), old.since, is_growing=True)
    client.call("HSET", Key.settings.under(client.prefix), _EARLIER, old.count)
    if not _store(client, growing, expected=old.stored_count if old.tags else ""):
        raise InvalidState("Somebody else has just changed the number of shards.")
    return growing


def _complete(client: Client, shards: ShardSet) -> Growth:
    layout, settings = shards.layout, Key.settings.under(client.prefix)
    earlier, is_moving = client.call("HMGET", settings, _EARLIER, _IS_MOVING)
    old = [*shards][: int(earlier)]
    _store_on(shards.with_permits, layout)
    # Something may have come between the first look and the mark.
    if is_moving != layout.stored_count.encode() and (found := obstacles([shard.store for shard in old])):
        before = Layout(len(old), (*layout.tags[: len(old)], layout.tags[-1]), layout.since)
        _store_on(shards.with_permits, before if len(old) > 1 else None)
        _refuse(found, layout.count)
    client.call("HSET", settings, _IS_MOVING, layout.stored_count)
    moves.copy_settings(shards, len(old))
    moved = sum(moves.move_jobs(shards, shard) for shard in old)
    for shard in old:
        moves.move_signals(shards, shard)
    keys = moves.point_keys(shards)
    since = int(shards[0].store.server.now().timestamp())
    grown = replace(layout, is_growing=False, since=since)
    _store_on(shards.with_permits, grown)
    write_copies(client, grown)
    return Growth(moved, keys)


def _store_on(shards: list[Shard], layout: Layout | None) -> None:
    for shard in reversed(shards):
        _store(shard.client, layout, expected="*")


def _store(client: Client, layout: Layout | None, *, expected: str) -> bool:
    fields = layout.fields.values() if layout else ()
    return bool(scripts.run(client, "shards/growth/set_layout", expected, *fields, confirm=True))


def _refuse(found: list[str], count: int) -> None:
    if found:
        raise InvalidState(" ".join([f"The app cannot be given {count} shards yet.", *found]))
