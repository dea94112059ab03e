"""The last hour of each queue, a minute at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from lanework.queues import scripts
from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.scripts import number, text
from lanework.queues.views.replies import at, read, redis_now, unpacked

_KEPT, _COLUMNS = 61, 5


@dataclass(frozen=True)
class Sample:
    """`waiting` includes jobs behind a dead letter. `finished`, `failed` and `retried` are runs a minute."""

    at: datetime
    waiting: int
    oldest_age: float
    finished: float
    failed: float
    retried: float = 0.0
    minutes: float = 1.0
    """Since the sample before."""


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
            previous = earlier.get(queue, (0,) * _COLUMNS)[2:]
            finished, failed, retried = (
                max(total - was, 0) / minutes for total, was in zip(totals, previous, strict=True)
            )
            sample = Sample(moment, waiting, age / 1000, finished, failed, retried, minutes)
            samples.setdefault(queue, []).append(sample)
    return samples


def add_sample(link: Link, queues: Mapping[str, Sequence[int]]) -> None:
    """For each queue: waiting, oldest age in ms, runs finished, failed and retried so far."""
    scripts.run(link, "sample", scripts.pack(queues), _KEPT)


def _reading(entry: bytes) -> tuple[datetime, dict[str, tuple[int, ...]]] | None:
    moment, _, packed = entry.partition(b"\n")
    with suppress(TypeError, AttributeError, OverflowError):
        rows = {text(name): (*row, *[0] * _COLUMNS)[:_COLUMNS] for name, row in unpacked(packed).items()}
        return at(moment), {name: tuple(map(number, row)) for name, row in rows.items()}
    return None
