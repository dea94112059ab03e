"""The last hour of each queue, a minute at a time.

Only the latest entry has every queue. An earlier one omits an empty queue whose row the next one repeats.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from lanework.queues.connection.keys import Key
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import at, unpacked
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

_KEPT, _COLUMNS = 61, 5
_NOTHING = (0,) * _COLUMNS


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


class TimeSeries(Subject):
    @operation
    def last_hour(self) -> Operation[dict[str, list[Sample]]]:
        """By queue, oldest first. A minute in which no scheduler or worker ran has no sample."""
        (entries,) = yield from self._pipeline.requests(
            [("LRANGE", Key.samples.under(self._client.prefix), -_KEPT, -1)]
        )
        now = at((yield self._script("scripting/read_clock")))
        readings = [reading for entry in entries or () if (reading := _reading(entry))]
        for (_, later), (_, earlier) in pairwise(reversed(readings)):
            earlier.update(
                {queue: row for queue, row in later.items() if not row[0] and queue not in earlier}
            )
        samples: dict[str, list[Sample]] = {}
        for (before, earlier), (moment, queues) in pairwise(readings):
            minutes = (moment - before).total_seconds() / 60
            if minutes <= 0 or (now - moment).total_seconds() > 3600:
                continue
            for queue, (waiting, age, *totals) in queues.items():
                previous = earlier.get(queue, _NOTHING)[2:]
                finished, failed, retried = (
                    max(total - was, 0) / minutes for total, was in zip(totals, previous, strict=True)
                )
                sample = Sample(moment, waiting, age / 1000, finished, failed, retried, minutes)
                samples.setdefault(queue, []).append(sample)
        return samples

    def add_sample(self, queues: Mapping[str, Sequence[int]]) -> None:
        """For each queue: waiting, oldest age in ms, runs finished, failed and retried so far."""
        if scripts.run(self._client, "reports/add_sample", scripts.pack(queues), _KEPT):
            self._thin_previous({queue: _row(row) for queue, row in queues.items()})

    def _thin_previous(self, latest: Mapping[str, tuple[int, ...]]) -> None:
        (entry,) = self._pipeline([("LINDEX", Key.samples.under(self._client.prefix), -2)])
        if not (reading := entry and _reading(entry)):
            return
        # A new queue gets a row of zeros, or its first row would be taken to have held before it.
        rows = dict.fromkeys(latest, _NOTHING) | reading[1]
        kept = {queue: row for queue, row in rows.items() if row[0] or row != latest.get(queue, row)}
        scripts.run(
            self._client,
            "reports/replace_sample",
            entry,
            entry.partition(b"\n")[0] + b"\n" + scripts.pack(kept),
        )


def _row(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(number, (*values, *_NOTHING)[:_COLUMNS]))


def _reading(entry: bytes) -> tuple[datetime, dict[str, tuple[int, ...]]] | None:
    moment, _, packed = entry.partition(b"\n")
    with suppress(TypeError, AttributeError, OverflowError):
        return at(moment), {text(name): _row(row) for name, row in unpacked(packed).items()}
    return None
