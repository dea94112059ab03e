"""The scripts behind maintenance."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from lanework.queues.maintenance import clock
from lanework.queues.maintenance.unused_queues import UnusedQueues
from lanework.queues.repair.sweeper import Sweeper
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject
from lanework.values.errors import ConfigError, Unavailable

Role = Literal["scheduler", "worker"]


ROUND_PARTS: tuple[str, ...] = ("clock", "timers", "leases", "lanes", "unstarted", "dependents", "expiry")
END_OF_TIME = 10**14


class Pending(StrEnum):
    """Work that a round has found for a periodic task. See maintenance/_pending.lua."""

    DEFERRED = "deferred"
    LIMITS = "limits"
    LOCKS = "locks"
    MESSAGES = "messages"
    RESCUE = "rescue"
    SCHEDULES = "schedules"
    WAKEUPS = "wakeups"


@dataclass(frozen=True)
class Round:
    clock: clock.Reading
    next_in: float | None
    """Seconds until there is more to do, where that is known."""
    reclaimed: tuple[str, ...]
    vanished: tuple[str, ...]
    pending: frozenset[Pending]


class MaintenanceCalls(Subject):
    def run_round(
        self,
        name: str,
        role: Role,
        lasts: float,
        *,
        reclaim: bool,
        expired_by: int = END_OF_TIME,
        watches_clock: bool = False,
        only: str = "",
        grace: float = 0,
        own_queues: Sequence[str] | None = None,
    ) -> Round | None:
        """None tells a worker that someone else does the maintenance. `only` is one of `ROUND_PARTS`.

        Unless the caller `watches_clock`, any time that the clock has gained counts as having passed.
        No lease is reclaimed within `grace` seconds of a jump of the clock.
        With `own_queues`, it also wakes workers and looks for every kind of pending work.
        """
        queues = "" if own_queues is None else json.dumps([*own_queues])
        options = int(reclaim), expired_by, int(watches_clock), only, round(grace * 1000), queues
        reply = scripts.run(self._client, "maintenance/maintain", name, role, round(lasts * 1000), *options)
        if reply is None:
            return None
        report, next_in, reclaimed, vanished, pending = reply
        reading = clock.Reading(*report)
        if reading.needs_repair:
            clock.repair(self._client)
            next_in = 0
        seconds = None if next_in < 0 else next_in / 1000
        found = frozenset(Pending(text(name)) for name in pending)
        return Round(reading, seconds, tuple(map(text, reclaimed)), tuple(map(text, vanished)), found)

    def check_redis(self) -> None:
        """Raises Unavailable or ConfigError if no script can run."""
        try:
            scripts.run(self._client, "scripting/read_clock")
        except (Unavailable, ConfigError):
            raise
        except Exception:  # Redis has answered.
            return

    def unused_queues(self, declare_own: Callable[[], object]) -> UnusedQueues:
        return UnusedQueues(self._client, declare_own)

    def watch_clock(self, lease: float) -> clock.ClockWatch:
        return clock.ClockWatch(self._client, lease)

    def wake_workers(self) -> bool:
        """Returns True if it should be called again at once."""
        return bool(scripts.run(self._client, "maintenance/wake_workers"))

    def sweeper(self) -> Sweeper:
        return Sweeper(self._client)
