"""Follows waits from shard to shard, to find one that could never end."""

from collections.abc import Collection, Sequence

from lanework.queues.operations import Operation
from lanework.queues.scripting.replies import plain_name
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.shard_set import Shard, ShardSet, grouped
from lanework.queues.subject import run_script

_MOST_LOOKED_AT = 1000


def waits_for_any(
    shards: ShardSet, shard: Shard, names: Sequence[str], goals: Collection[str]
) -> Operation[bool]:
    """Whether any of these is a goal, or cannot end before one. See read_blockers.lua for the names."""
    seen, found = set[tuple[Shard, str]](), [_placed(shards, shard, name) for name in names]
    while (new := [each for each in dict.fromkeys(found) if each not in seen]) and len(
        seen
    ) < _MOST_LOOKED_AT:
        if any(name in goals for _, name in new):
            return True
        seen.update(new)
        found = []
        for there, group in grouped(new[:_MOST_LOOKED_AT], lambda each: each[0]).items():
            blockers = yield run_script(
                there.client, "shards/enqueueing/read_blockers", *(name for _, name in group)
            )
            found += [_placed(shards, there, text(each)) for each in blockers]
    return False


def _placed(shards: ShardSet, shard: Shard, name: str) -> tuple[Shard, str]:
    if name.startswith("#") or "@" not in name:
        return shard, name
    return shards.by_address[int(name.rpartition("@")[2].rstrip("d"))], plain_name(name)
