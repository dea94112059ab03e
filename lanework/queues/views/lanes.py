"""Lanes: those that a dead letter holds, and the jobs in one."""

from dataclasses import dataclass

from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.records import JobInfo, read_infos
from lanework.queues.scripts import text
from lanework.queues.views.replies import pairs, read, unpacked


@dataclass(frozen=True)
class HeldLane:
    name: str
    head: JobInfo | None
    """The dead letter. None if another tool has just deleted it."""
    blocked: int
    queues: tuple[str, ...]
    """Where the blocked jobs wait."""


@dataclass(frozen=True)
class Lane:
    name: str
    length: int
    held: bool
    jobs: tuple[JobInfo, ...]
    """One page of them, in the order in which they will run."""


def lane_counts(link: Link) -> tuple[int, int]:
    """How many lanes have jobs, and how many of those are held."""
    lanes, held = read(link, [("HLEN", key.under(link.prefix)) for key in (Key.lanes, Key.held)])
    return lanes or 0, held or 0


def held_lanes(link: Link, limit: int = 50) -> list[HeldLane]:
    """Those that block the most jobs come first, out of the first 2,000 or so that are found."""
    (page,) = read(link, [("HSCAN", Key.held.under(link.prefix), 0, "COUNT", max(limit, 2000))])
    holds = [(name, _blocked(packed)) for name, packed in pairs(page[1] if page else None)]
    holds = sorted(holds, key=lambda hold: (-sum(hold[1].values()), hold[0]))[:limit]
    records = read(link, [("HGET", Key.lanes.under(link.prefix), name) for name, _ in holds])
    heads = [text(record).partition(" ")[0] for record in records]
    infos = {info.id: info for info in read_infos(link, heads)}
    return [
        HeldLane(text(name), infos.get(head), sum(blocked.values()), tuple(sorted(blocked)))
        for (name, blocked), head in zip(holds, heads, strict=True)
    ]


def read_lane(link: Link, name: str, *, offset: int = 0, limit: int = 50) -> Lane:
    """A lane without jobs has length 0."""
    overflow = Key.overflow.under(link.prefix, name)
    record, more, held = read(
        link,
        [
            ("HGET", Key.lanes.under(link.prefix), name),
            ("LLEN", overflow),
            ("HEXISTS", Key.held.under(link.prefix), name),
        ],
    )
    inline = text(record).removesuffix(" +").split()
    length = len(inline) + (more or 0)
    start, end = max(offset, 0), min(offset + limit, length)
    ids = inline[start : max(end, 0)]
    if end > max(start, len(inline)):
        (rest,) = read(link, [("LRANGE", overflow, max(start - len(inline), 0), end - len(inline) - 1)])
        ids += map(text, rest or ())
    return Lane(name, length, bool(held), tuple(read_infos(link, ids)))


def _blocked(packed: bytes) -> dict[str, int]:
    by_queue = unpacked(packed)
    items = by_queue.items() if isinstance(by_queue, dict) else ()
    return {text(queue): count for queue, count in items if type(count) is int and count > 0}
