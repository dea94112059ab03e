"""Limits that tasks share by name, across all workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lanework.tasks.threads import to_thread
from lanework.values.durations import Duration, seconds
from lanework.values.rates import Rate


@dataclass(frozen=True)
class Limit:
    """Made by `app.limit`, and given to tasks as `limits=[...]`."""

    name: str
    concurrency: int | None
    rate: Rate | None
    per_tenant: bool
    _hold: Callable[[str, float], None] = field(repr=False, compare=False)

    def pause(self, seconds_: Duration, /) -> None:
        """Start no job under this limit for a while, as after a 429 with Retry-After."""
        self._hold(self.name, seconds(seconds_, "limit.pause(...)", allow_zero=True))

    async def apause(self, seconds_: Duration, /) -> None:
        await to_thread(self.pause, seconds_)
