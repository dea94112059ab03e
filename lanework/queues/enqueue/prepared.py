"""A job before Redis has it."""

import os
import time
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

R = TypeVar("R")

NEEDS_FORMAT_2 = {"format": 2}
"""Goes with each option that a worker of format 1 would ignore, so that Redis refuses the job beside one."""


@dataclass(slots=True)
class Prepared(Generic[R]):
    """A checked and encoded call, not yet a job. Each time that it is enqueued makes a new job."""

    task: str
    queue: str
    payload: bytes
    lane: str | None
    options: dict[str, Any]
    """The rest, under the names that enqueue/_admission.lua reads."""

    @property
    def fingerprints(self) -> list[str]:
        """Of a job with an idempotency key. Two calls match if they share one."""
        return [self.options["fingerprint"], *self.options.get("equivalents", ())]

    @property
    def order_key(self) -> str | None:
        """Calls that share this must reach Redis in order. No lane's name has a NUL."""
        if "signal" in self.options:
            return f"\0\0{self.options['signal']}"
        if self.lane or "debounce" not in self.options:
            return self.lane
        return f"\0{self.task}\0{self.options['debounce'][0]}"

    def with_options(self, options: dict[str, Any]) -> "Prepared[R]":
        """A copy, since the caller may enqueue this one again."""
        return Prepared(self.task, self.queue, self.payload, self.lane, self.options | options)


def new_id() -> str:
    """Sorts by time. The producer makes it, so that a call whose reply was lost can be made again."""
    return f"{time.time_ns() >> 6:014x}{os.urandom(6).hex()}"


def new_ids(count: int) -> list[str]:
    """In rising order. They are 64 ns apart and take longer than that to make, so later ids sort after."""
    random_parts = os.urandom(6 * count).hex(" ", 6).split()
    return [f"{tick:014x}{part}" for tick, part in enumerate(random_parts, time.time_ns() >> 6)]
