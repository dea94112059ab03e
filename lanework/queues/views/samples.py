"""The last hour of each queue, a minute at a time."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from lanework.queues import scripts
from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.scripts import number, text
from lanework.queues.views.replies import at, read, redis_now, unpacked

_KEPT = 61


@dataclass(frozen=True)
class Sample:
    """`waiting` includes jobs behind a dead letter. `finished` and `failed` are runs a minute."""

    at: datetime
    waiting: int
    oldest_age: float
    finished: float
    failed: float


def last_hour(link: Link) -> dict[str, list[Sample]]:
    """By queue, oldest first. A minute in which no scheduler or worker ran has no sample."""
    (entries,) = read(link, [("LRANGE", Key.samples.under(link.prefix), -_KEPT, -1)])
    now = redis_now(link)
    readings = [reading for entry in entries or () if (reading := _reading(entry))]
    samples: dict[str, list[Sample]] = {}
    for (before, earlier), (moment, queues) in pairwise(readings):
        minutes = (moment - before).total_seconds() / 60
        if minutes <= 0 or (now - moment).total_seconds() > 3600:
            continue
        for queue, (waiting, age, *totals) in queues.items():
            previous = earlier.get(queue, (0, 0, 0, 0))[2:]
            finished, failed = (max(a - b, 0) / minutes for a, b in zip(totals, previous, strict=True))
            samples.setdefault(queue, []).append(Sample(moment, waiting, age / 1000, finished, failed))
    return samples


def add_sample(link: Link, queues: dict[str, tuple[int, int, int, int]]) -> None:
    """For each queue: waiting, oldest age in ms, runs finished and failed so far. One a minute is kept."""
    scripts.run(link, "sample", scripts.pack(queues), _KEPT)


def _reading(entry: bytes) -> tuple[datetime, dict[str, tuple[int, ...]]] | None:
    moment, _, packed = entry.partition(b"\n")
    with suppress(TypeError, AttributeError, OverflowError):
        queues = unpacked(packed).items()
        return at(moment), {text(name): tuple(map(number, row)) for name, row in queues if len(row) == 4}
    return None
