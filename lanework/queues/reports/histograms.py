"""Counts of durations in fixed buckets, from which percentiles are estimated."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

_STEPS = (100, 125, 160, 200, 250, 320, 400, 500, 630, 800)
BOUNDS: Sequence[int] = tuple(step * 10**power for power in range(11) for step in _STEPS)
"""Each bucket's upper bound in microseconds, up to 92 days. Redis stores positions here, so none may move."""

_bucket_of = partial(bisect_left, BOUNDS)


@dataclass
class Histogram:
    counts: Counter[int] = field(default_factory=Counter)
    """By position in BOUNDS. The position after the last has all that is longer."""
    microseconds: int = 0

    @property
    def count(self) -> int:
        return self.counts.total()

    def observe(self, microseconds: Sequence[int]) -> None:
        self.counts.update(map(_bucket_of, microseconds))
        self.microseconds += sum(microseconds)

    def add(self, other: Histogram) -> None:
        self.counts.update(other.counts)
        self.microseconds += other.microseconds

    def percentile(self, percent: float) -> float | None:
        """In seconds, and within a bucket's width of the truth. None if nothing was counted."""
        rank = self.count * percent / 100
        for bucket, count in sorted(self.counts.items()):
            if rank <= count:
                low, high = BOUNDS[bucket - 1] if bucket else 0, BOUNDS[min(bucket, len(BOUNDS) - 1)]
                return (low + (high - low) * rank / count) / 1e6
            rank -= count
        return None

    def up_to(self, bounds: Iterable[int]) -> list[int]:
        """For each of these, which must be among BOUNDS, how many durations were no longer."""
        lasts = map(BOUNDS.index, bounds)
        return [sum(count for bucket, count in self.counts.items() if bucket <= last) for last in lasts]


@dataclass
class Timings:
    """How long a task's jobs waited for their first run, and how long its runs took."""

    wait: Histogram = field(default_factory=Histogram)
    run: Histogram = field(default_factory=Histogram)

    def add(self, other: Timings) -> None:
        self.wait.add(other.wait)
        self.run.add(other.run)
