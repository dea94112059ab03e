"""Each task's wait and run times: since Redis was empty, and over the last hour, day and week."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import msgpack

from lanework.queues.connection.keys import Key
from lanework.queues.reports.histograms import BOUNDS, Histogram, Timings
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import pairs
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

_TASKS_PER_CALL = 20
_START, _SUM = b"\n", -1


@dataclass(frozen=True)
class Period:
    """A ring of slots. It has one more than the period needs, since the current one is not yet full."""

    name: str
    slot: timedelta
    slots: int

    @property
    def milliseconds(self) -> int:
        return self.slot // timedelta(milliseconds=1)


PERIODS = {
    each.name: each
    for each in (
        Period("hour", timedelta(minutes=5), 13),
        Period("day", timedelta(hours=1), 25),
        Period("week", timedelta(hours=6), 29),
    )
}


class TaskTimings(Subject):
    def add(self, tasks: Mapping[str, Timings]) -> None:
        periods = [(each.name, each.milliseconds, each.slots) for each in PERIODS.values()]
        rows = [(task, (_stored(each.wait), _stored(each.run))) for task, each in tasks.items()]
        for start in range(0, len(rows), _TASKS_PER_CALL):
            request = os.urandom(6).hex(), periods, dict(rows[start : start + _TASKS_PER_CALL])
            scripts.run(self._client, "reports/add_timings", scripts.pack(request))

    def totals(self) -> dict[str, Timings]:
        (flat,) = self._pipeline([("HGETALL", Key.timings.under(self._client.prefix))])
        return {text(task): _timings(packed) for task, packed in pairs(flat)}

    def by_task(self, period: Period) -> dict[str, Timings]:
        slots, sums = self._slots(period), defaultdict[str, Timings](Timings)
        for (start, _), flat in zip(slots, self._pipeline([("HGETALL", k) for _, k in slots]), strict=True):
            fields = dict(pairs(flat))
            if number(fields.pop(_START, None)) == start:
                for task, packed in fields.items():
                    sums[text(task)].add(_timings(packed))
        return dict(sums)

    def series(self, task: str, period: Period) -> list[Timings]:
        """One for each slot, oldest first."""
        slots = self._slots(period)
        rows = self._pipeline([("HMGET", key, _START, task) for _, key in slots])
        return [
            _timings(row[1]) if row and row[1] and number(row[0]) == start else Timings()
            for (start, _), row in zip(slots, rows, strict=True)
        ]

    def _slots(self, period: Period) -> list[tuple[int, str]]:
        last = scripts.run(self._client, "scripting/read_clock") // period.milliseconds
        prefix = Key.timing_slot.under(self._client.prefix, period.name)
        return [
            (each * period.milliseconds, f"{prefix}:{each % period.slots}")
            for each in range(last - period.slots + 1, last + 1)
        ]


def _stored(histogram: Histogram) -> dict[int, int]:
    """The sum's key keeps Lua from taking the map for a list."""
    return {**histogram.counts, _SUM: histogram.microseconds}


def _timings(packed: bytes) -> Timings:
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        return Timings(*map(_histogram, msgpack.unpackb(packed, strict_map_key=False)))
    return Timings()


def _histogram(stored: dict[Any, Any]) -> Histogram:
    counts = {int(bucket): int(n) for bucket, n in stored.items() if 0 <= bucket <= len(BOUNDS) and n >= 1}
    return Histogram(Counter(counts), int(stored.get(_SUM, 0)))
