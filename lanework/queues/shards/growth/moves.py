"""Puts what the old shards hold where the new number says that it belongs. Each step can be repeated."""

from collections.abc import Iterator
from typing import Any

from lanework.queues.connection.keys import Key
from lanework.queues.operations import complete
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import pairs
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.growth.obstacles import placed_jobs
from lanework.queues.shards.keys.pointers import KeyUse, reserve
from lanework.queues.shards.placement import bucket_of_digest
from lanework.queues.shards.shard_set import Shard, ShardSet, grouped

_PAGE = 500
_SHARED_SETTINGS = (b"closed:", b"declared:", b"max_waiting:", b"on_failure:")


def copy_settings(shards: ShardSet, old_count: int) -> None:
    """New shards start closed and paused as the first is. No lock's fencing token goes back."""
    settings = [each for each in _fields(shards[0], Key.settings) if each[0].startswith(_SHARED_SETTINGS)]
    queues = shards[0].store.listings.queue_names()
    fences = (shard.client.call("HGET", Key.settings.under(shard.client.prefix), "fence") for shard in shards)
    fence = max(int(each or 0) for each in fences)
    copied = {key: [*_fields(shards[0], key)] for key in (Key.paused, Key.tasks, Key.served)}
    for shard in shards.with_permits:
        prefix = shard.client.prefix
        commands: list[Any] = [("HSET", Key.settings.under(prefix), "fence", fence)]
        if shard.address >= old_count and (old_count == 1 or shard is not shards.permits):
            commands += [("HSET", Key.settings.under(prefix), *each) for each in settings]
            commands += [
                ("HSET", key.under(prefix), *each) for key, fields in copied.items() for each in fields
            ]
            commands += [("SADD", Key.queues.under(prefix), Key.queue.under(prefix, name)) for name in queues]
        shard.client.pipeline(commands)
    if old_count == 1:
        _copy_rates(shards[0], shards.permits)


def move_jobs(shards: ShardSet, source: Shard) -> int:
    """Returns how many. Those that fall due together keep their order."""
    moving = sorted(job for job in placed_jobs(source.store) if shards.of_bucket(job.bucket) is not source)
    for job in moving:
        if exported := scripts.run(source.client, "shards/growth/export_job", job.id):
            target = shards.of_bucket(job.bucket).client
            scripts.run(target, "shards/growth/import_job", exported, source.address, confirm=True)
            scripts.run(source.client, "shards/growth/remove_job", job.id)
    return len(moving)


def move_signals(shards: ShardSet, source: Shard) -> None:
    client, start = source.client, Key.signal_waiters.under(source.client.prefix)
    names = {text(name) for name, _ in _fields(source, Key.signals)}
    names |= {
        text(key).removeprefix(start) for page in _scan(source, "SCAN", "MATCH", f"{start}*") for key in page
    }
    for name in names:
        if (home := shards.of_name(name)) is not source:
            exported = scripts.run(client, "shards/growth/move_signal", name, "export")
            scripts.run(
                home.client,
                "shards/growth/move_signal",
                name,
                "import",
                exported,
                source.address,
                confirm=True,
            )
            scripts.run(client, "shards/growth/move_signal", name, "remove", home.address)


def point_keys(shards: ShardSet) -> int:
    """A key stays on the shard that has it, and gets a pointer on its own. Returns how many there are."""
    keys = 0
    for shard in shards:
        shard.client.call("UNLINK", Key.pointers.under(shard.client.prefix))
    for shard in shards:
        for digests in _digests(shard):
            uses = [KeyUse(each, {}, shards.of_bucket(bucket_of_digest(each)), shard) for each in digests]
            for home, group in grouped(uses, lambda use: use.home).items():
                complete(reserve(home, "follow-up", (), group, patient=True))
            keys += len(uses)
    return keys


def _digests(shard: Shard) -> Iterator[list[str]]:
    """See enqueue/_idempotency.lua for the two forms."""
    client = shard.client
    for page in _scan(shard, "HSCAN", key=Key.idempotency):
        yield [text(name) for name in page[::2] if len(name) == 32 and not name.startswith(b"#")]
    buckets = client.call("ZCARD", Key.records.under(client.prefix))
    for start in range(0, buckets, 10):
        keys = (
            Key.record_bucket.under(client.prefix, str(n)) for n in range(start, min(start + 10, buckets))
        )
        names = [name for each in client.pipeline([("HKEYS", key) for key in keys]) for name in each]
        yield [name[2:].hex() for name in names if len(name) == 18 and name.startswith(b"kx")]


def _copy_rates(first: Shard, permits: Shard) -> None:
    """So that a rate's window does not begin anew."""
    start = Key.starts.under(first.client.prefix)
    for key in (key for page in _scan(first, "SCAN", "MATCH", f"{start}*") for key in page):
        starts, left = first.client.pipeline([("LRANGE", key, 0, -1), ("PTTL", key)])
        copy = Key.starts.under(permits.client.prefix, text(key).removeprefix(start))
        if starts:
            permits.client.pipeline(
                [("DEL", copy), ("RPUSH", copy, *starts), ("PEXPIRE", copy, max(left, 1))]
            )


def _fields(shard: Shard, key: Key) -> Iterator[tuple[bytes, bytes]]:
    return (pair for page in _scan(shard, "HSCAN", key=key) for pair in pairs(page))


def _scan(shard: Shard, command: str, *options: str, key: Key | None = None) -> Iterator[list[bytes]]:
    named, cursor = [key.under(shard.client.prefix)] if key else [], None
    while cursor != b"0":
        cursor, page = shard.client.call(command, *named, cursor or 0, *options, "COUNT", _PAGE)
        yield page
