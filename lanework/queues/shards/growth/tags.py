"""Chooses hash tags that spread the shards evenly over the primaries.

On each primary they are also spread over its slots, so a new primary that takes a share of those slots gets
the same share of the shards.
"""

from collections.abc import Sequence
from itertools import count

from redis.crc import key_slot

from lanework.queues.connection.client import Client


def slot_of(tag: str) -> int:
    return int(key_slot(tag.encode()))


def slots_by_primary(client: Client) -> list[list[int]]:
    slots: dict[bytes, list[int]] = {}
    for first, last, primary, *_ in sorted(client.call("CLUSTER", "SLOTS"), key=lambda each: each[0]):
        slots.setdefault(primary[2], []).extend(range(first, last + 1))
    return [*slots.values()]


def more_tags(
    primaries: Sequence[Sequence[int]], tags: Sequence[str], how_many: int, taken: Sequence[str]
) -> list[str]:
    """`tags` begins with the app's own. A primary gets shards in proportion to its slots."""
    used = {*map(slot_of, tags)}
    had = [[i for i, slot in enumerate(slots) if slot in used] for slots in primaries]
    shares = [len(each) for each in had]
    for _ in range(how_many):
        shares[min(range(len(shares)), key=lambda i: (shares[i] + 0.5) / len(primaries[i]))] += 1
    chosen = [_spread(slots, own, share) for slots, own, share in zip(primaries, had, shares, strict=True)]
    # Neighbours go to different primaries, since buckets fall to the shards in turn.
    in_turn = [each[i] for i in range(how_many) for each in chosen if i < len(each)]
    return _tags_for(in_turn, tags[0], taken)


def tag_for_permits(primaries: Sequence[Sequence[int]], tags: Sequence[str]) -> str:
    """Away from the first shard, which has more to do than the others."""
    taken = {*map(slot_of, tags)}
    slots = max(primaries, key=lambda each: (slot_of(tags[0]) not in each, len(each)))
    return _tags_for(
        [next(slot for slot in [*reversed(slots), *range(16384)] if slot not in taken)], tags[0], tags
    )[0]


def _spread(slots: Sequence[int], taken: Sequence[int], share: int) -> list[int]:
    """Takes the positions in `slots` that have shards, and returns the slots for the rest of its share."""
    free = [int((i + 0.5) * len(slots) / share) for i in range(share)]
    for position in taken:
        free.remove(min(free, key=lambda each: abs(each - position)))
    return [slots[position] for position in free]


def _tags_for(slots: Sequence[int], first_tag: str, taken: Sequence[str]) -> list[str]:
    """Two shards may share a slot on a primary that has few, but never a tag."""
    found: dict[int, list[str]] = {slot: [] for slot in slots}
    missing = len(slots)
    for tag in (f"{first_tag}.{number}" for number in count()):
        if (slot := slot_of(tag)) in found and len(found[slot]) < slots.count(slot) and tag not in taken:
            found[slot].append(tag)
            if not (missing := missing - 1):
                break
    return [found[slot].pop() for slot in slots]
