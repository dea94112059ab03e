"""How full Redis is, and of what."""

import math
from dataclasses import dataclass

from lanework.queues.scripting import scripts
from lanework.queues.subject import Subject


@dataclass(frozen=True)
class Memory:
    """In bytes. `limit` is maxmemory, or else the memory of Redis's machine, or 0 if neither is known."""

    used: int
    limit: int

    def is_nearly_full(self, *, was_so: bool = False) -> bool:
        """True a little before producers are refused."""
        reserve = max(self.limit / 10, min(2.5 * 2**20, self.limit / 4))  # as in history/_memory.lua
        return bool(self.limit) and self.limit - self.used <= reserve * (1.7 if was_so else 1.3)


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


class MemoryReport(Subject):
    def read(self) -> Memory:
        info = self._client.info("memory")
        used = info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0)
        return Memory(used, info.get("maxmemory") or info.get("total_system_memory", 0))

    def usage(self, used: int) -> Usage:
        """`used` is all that Redis uses. The estimates are scaled down if they add up to more."""
        *estimates, parked = scripts.run(self._client, "history/read_memory")
        scale = min(used / max(sum(estimates), 1), 1)
        waiting, dead, history, kept, records = sizes = [int(size * scale) for size in estimates]
        return Usage(waiting, dead, history, kept, records, used - sum(sizes), parked)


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
