"""Lanes: those that a dead letter holds, and the jobs in one."""

from dataclasses import dataclass

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import JobInfo, read_infos
from lanework.queues.scripting.replies import pairs, read, unpacked
from lanework.queues.scripting.scripts import text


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


def lane_counts(client: Client) -> tuple[int, int]:
    """How many lanes have jobs, and how many of those are held."""
    lanes, held = read(client, [("HLEN", key.under(client.prefix)) for key in (Key.lanes, Key.held)])
    return lanes or 0, held or 0


def held_lanes(client: Client, limit: int = 50) -> list[HeldLane]:
    """Those that block the most jobs come first, out of the first 2,000 or so that are found."""
    (page,) = read(client, [("HSCAN", Key.held.under(client.prefix), 0, "COUNT", max(limit, 2000))])
    holds = [(name, _blocked(packed)) for name, packed in pairs(page[1] if page else None)]
    holds = sorted(holds, key=lambda hold: (-sum(hold[1].values()), hold[0]))[:limit]
    records = read(client, [("HGET", Key.lanes.under(client.prefix), name) for name, _ in holds])
    heads = [text(record).partition(" ")[0] for record in records]
    infos = {info.id: info for info in read_infos(client, heads)}
    return [
        HeldLane(text(name), infos.get(head), sum(blocked.values()), tuple(sorted(blocked)))
        for (name, blocked), head in zip(holds, heads, strict=True)
    ]


def read_lane(client: Client, name: str, *, offset: int = 0, limit: int = 50) -> Lane:
    """A lane without jobs has length 0."""
    overflow = Key.overflow.under(client.prefix, name)
    record, more, held = read(
        client,
        [
            ("HGET", Key.lanes.under(client.prefix), name),
            ("LLEN", overflow),
            ("HEXISTS", Key.held.under(client.prefix), name),
        ],
    )
    inline = text(record).removesuffix(" +").split()
    length = len(inline) + (more or 0)
    start, end = max(offset, 0), min(offset + limit, length)
    ids = inline[start : max(end, 0)]
    if end > max(start, len(inline)):
        (rest,) = read(client, [("LRANGE", overflow, max(start - len(inline), 0), end - len(inline) - 1)])
        ids += map(text, rest or ())
    return Lane(name, length, bool(held), tuple(read_infos(client, ids)))


def _blocked(packed: bytes) -> dict[str, int]:
    by_queue = unpacked(packed)
    items = by_queue.items() if isinstance(by_queue, dict) else ()
    return {text(queue): count for queue, count in items if type(count) is int and count > 0}
