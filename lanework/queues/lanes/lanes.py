"""Lanes: those that a dead letter holds, and the jobs in one."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanework.queues.connection.keys import Key
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import JobInfo
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.replies import lane_ids, pairs, unpacked
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject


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


class Lanes(Subject):
    def counts(self) -> tuple[int, int]:
        """How many lanes have jobs, and how many of those are held."""
        lanes, held = self._pipeline(
            [("HLEN", key.under(self._client.prefix)) for key in (Key.lanes, Key.held)]
        )
        return lanes or 0, held or 0

    def held(self, limit: int = 50) -> list[HeldLane]:
        """Those that block the most jobs come first, out of the first 2,000 or so that are found."""
        return self._describe(self._scan_holds(0, max(limit, 2000))[0][:limit])

    @operation
    def held_among(self, names: Sequence[str]) -> Operation[set[str]]:
        key = Key.held.under(self._client.prefix)
        found = yield from self._pipeline.requests([("HEXISTS", key, name) for name in names])
        return {name for name, is_held in zip(names, found, strict=True) if is_held}

    def held_page(self, cursor: int, size: int) -> tuple[list[HeldLane], int | None]:
        """About `size` of them, and the next cursor."""
        holds, following = self._scan_holds(cursor, size)
        return self._describe(holds), following or None

    def _scan_holds(self, cursor: int, count: int) -> tuple[list[tuple[bytes, dict[str, int]]], int]:
        (page,) = self._pipeline([("HSCAN", Key.held.under(self._client.prefix), cursor, "COUNT", count)])
        following, flat = page or (0, None)
        holds = [(name, _blocked(packed)) for name, packed in pairs(flat)]
        return sorted(holds, key=lambda hold: (-sum(hold[1].values()), hold[0])), int(following)

    def _describe(self, holds: list[tuple[bytes, dict[str, int]]]) -> list[HeldLane]:
        records = self._pipeline([("HGET", Key.lanes.under(self._client.prefix), name) for name, _ in holds])
        heads = [text(record).partition(" ")[0] for record in records]
        infos = {info.id: info for info in Jobs(self._client).infos(heads)}
        return [
            HeldLane(text(name), infos.get(head), sum(blocked.values()), tuple(sorted(blocked)))
            for (name, blocked), head in zip(holds, heads, strict=True)
        ]

    def read(self, name: str, *, offset: int = 0, limit: int = 50) -> Lane:
        """A lane without jobs has length 0."""
        overflow = Key.overflow.under(self._client.prefix, name)
        record, more, held = self._pipeline(
            [
                ("HGET", Key.lanes.under(self._client.prefix), name),
                ("LLEN", overflow),
                ("HEXISTS", Key.held.under(self._client.prefix), name),
            ],
        )
        inline = lane_ids(record)
        length = len(inline) + (more or 0)
        start, end = max(offset, 0), min(offset + limit, length)
        ids = inline[start : max(end, 0)]
        if end > max(start, len(inline)):
            (rest,) = self._pipeline(
                [("LRANGE", overflow, max(start - len(inline), 0), end - len(inline) - 1)]
            )
            ids += map(text, rest or ())
        return Lane(name, length, bool(held), tuple(Jobs(self._client).infos(ids)))


def _blocked(packed: bytes) -> dict[str, int]:
    by_queue = unpacked(packed)
    items = by_queue.items() if isinstance(by_queue, dict) else ()
    return {text(queue): count for queue, count in items if type(count) is int and count > 0}
