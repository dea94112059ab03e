"""How full Redis is, of what, and making room in it."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lanework.queues.memory_limit.limit import MemoryLimit
from lanework.queues.operations import Operation, Request, operation
from lanework.queues.scripting import scripts
from lanework.values.errors import RedisFull

_LARGEST_HISTORY_BUDGET = 128 * 2**20


@dataclass(frozen=True)
class Usage:
    """Estimates of what takes Redis's memory, in bytes."""

    waiting_jobs: int
    dead_letters: int
    history: int
    kept_results: int
    idempotency_records: int
    other: int
    parked_jobs: int = 0
    """How many jobs are not started, because Redis has no room to keep their results."""

    @property
    def parts(self) -> str:
        sizes = ", ".join(f"{_PARTS[name][0]} {_size(size)}" for name, size in self._ranked() if size)
        return f"Estimated use: {sizes}."

    @property
    def explanation(self) -> str:
        """The parts, and what to do about the largest."""
        if self.parked_jobs:
            return (
                f"{self.parts} {self.parked_jobs:,} jobs wait until there is room to keep their results for "
                "a batch's callback or a dependent. Raise maxmemory, or cancel that batch or dependent."
            )
        return f"{self.parts} {_PARTS[self.largest][1]}, or raise maxmemory."

    @property
    def largest(self) -> str:
        return self._ranked()[0][0]

    def _ranked(self) -> list[tuple[str, int]]:
        return sorted(
            ((name, getattr(self, name)) for name in _PARTS), key=lambda part: part[1], reverse=True
        )


def scaled_usage(figures: list[int], used: int) -> Usage:
    *estimates, parked = figures
    used = used or sum(estimates)  # Some hosts do not say.
    scale = min(used / max(sum(estimates), 1), 1)
    waiting, dead, history, kept, records = sizes = [int(size * scale) for size in estimates]
    return Usage(waiting, dead, history, kept, records, used - sum(sizes), parked)


class MemoryUse(MemoryLimit):
    _explained: tuple[int, str] | None = None
    """The second in which `_why_full` last asked Redis, and its answer."""

    @operation
    def usage(self, used: int | None = None) -> Operation[Usage]:
        """`used` is all that Redis uses, if that is known. Estimates that add up to more are scaled down."""
        if used is None:
            used = (yield from self.read.requests()).used
        return scaled_usage((yield from self.estimates.requests()), used)

    @operation
    def estimates(self) -> Operation[list[int]]:
        return list((yield self._script("history/read_memory")))

    def default_history_budget(self) -> int | None:
        """None where the limit is hidden. The scripts then go by the one that they learn."""
        memory = self.read()
        if memory.is_limit_hidden:
            return None
        quarter = memory.limit // 4 if memory.source == "maxmemory" else _LARGEST_HISTORY_BUDGET
        return min(quarter, _LARGEST_HISTORY_BUDGET)

    def repeat_with_room(self, refused: Request, *, is_follow_up: bool = False) -> Operation[Any]:
        """Gives up history, a slice at a time, until a full Redis takes the script. It never waits."""
        size = sum(len(each) for each in refused.args if isinstance(each, str | bytes))
        review = yield from self.after_refusal(size, is_follow_up=is_follow_up)
        if review and review.may_have_room:
            with suppress(RedisFull):
                return (yield refused)
        has_more = True
        while has_more:
            freed, has_more = yield self._script("history/make_room")
            if not freed:
                break
            with suppress(RedisFull):
                return (yield refused)
        if is_follow_up and review and review.may_pass_limit:
            client, name, *args = refused.args
            name += scripts.EVEN_IF_FULL
            with suppress(RedisFull):
                return (yield Request(refused.call, refused.acall, client, name, *args, **refused.options))
        raise RedisFull((yield from self._why_full())) from None

    def _why_full(self) -> Operation[str]:
        """Worked out once a second at most, however many calls are refused."""
        second = int(time.monotonic())
        if not self._explained or self._explained[0] != second:
            self._explained = second, (yield from self.usage.requests()).explanation
        where = self._client.safe_url
        return f"Redis at {where} is full: it is at or near its maxmemory. {self._explained[1]}"


_PARTS = {
    "waiting_jobs": (
        "waiting jobs",
        "Add workers, raise any limit that holds jobs back, cancel jobs that are not needed",
    ),
    "dead_letters": ("dead letters", "Retry or discard dead letters (see `lanework failed list`)"),
    "history": ("history", "Lower history_budget or result_ttl"),
    "kept_results": ("kept results", "Run or cancel the dependents and batch callbacks that wait for them"),
    "idempotency_records": (
        "idempotency records and receipts",
        "Records stay until they expire, so lower idempotency_ttl for new ones",
    ),
    "other": ("everything else", "Look for other data in this Redis, as with `redis-cli --memkeys`"),
}


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{math.ceil(size / 1024):,} KiB"
