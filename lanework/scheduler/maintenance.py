"""The periodic work that keeps jobs moving. Every scheduler does it. While none runs, one worker does."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from queue import Empty, SimpleQueue

from lanework.app import App
from lanework.queues.maintenance import maintenance
from lanework.queues.maintenance.clock import ClockWatch
from lanework.queues.maintenance.maintenance import Pending, Role
from lanework.queues.repair.sweeper import Sweeper
from lanework.queues.store import Store
from lanework.scheduler.maintenance_errors import MaintenanceErrors
from lanework.values.errors import ConfigError, Unavailable
from lanework.workers.logs import log
from lanework.workers.outages import RETRY_SECONDS, OutageLog

HEALTH_SECONDS = 5.0
_ROUND_SECONDS = 0.2  # after an error, and the least for a short lease
_PENDING_SECONDS = 1.0
_SHORTEST_PAUSE = 0.001
_ROLE_SECONDS = 3.0
_LONGEST_GRACE = 5.0
# Less than the grace, so that a worker reports a step before a process that missed it reclaims anything.
_CLOCK_SECONDS = 2.5
_MOST_REPAIRS_LOGGED = 20

PeriodicTask = tuple[float, Callable[[], object]]
"""Something to call every so many seconds. If it returns True, it has more to do at once."""


@dataclass(frozen=True)
class WhenPending:
    """A periodic task that is left out unless a round has found work for it, or `is_active` says so."""

    kind: Pending
    work: Callable[[], object]
    is_active: Callable[[], bool] = lambda: False

    def __call__(self) -> object:
        return self.work()


class Maintenance:
    """That of one `shard`, or else of the app's first shard and of all that the app has only once."""

    def __init__(
        self,
        app: App,
        name: str,
        role: Role,
        periodic_tasks: Sequence[PeriodicTask] = (),
        shard: Store | None = None,
    ) -> None:
        self._app, self._name, self._role = app, name, role
        self._may_lead = threading.Event()
        self._stopped = False
        self._stops: SimpleQueue[None] = SimpleQueue()  # Unlike an event, it is safe in a signal handler.
        self._pending: set[Pending] = set()
        self._pending_at = 0.0
        self._connected_since = self._last_round = self._next_round = 0.0
        self._use(shard or app.store, periodic_tasks)

    def _use(self, store: Store, periodic_tasks: Sequence[PeriodicTask]) -> None:
        self._store = store
        self._periodic_tasks: list[PeriodicTask] = [
            (_PENDING_SECONDS, WhenPending(Pending.WAKEUPS, store.maintenance.wake_workers)),
            (HEALTH_SECONDS, WhenPending(Pending.LOCKS, store.locks.sweep)),
            (HEALTH_SECONDS, self._sweep),
            *periodic_tasks,
            *(self._app.periodic_tasks if store is self._app.store else ()),
        ]
        self._due = [0.0] * len(self._periodic_tasks)
        self._errors = MaintenanceErrors(store, self._app.store)
        for made in ("_clock", "_sweeper"):
            vars(self).pop(made, None)

    @cached_property
    def _clock(self) -> ClockWatch:
        return self._store.maintenance.watch_clock(self._app.lease)

    @cached_property
    def _sweeper(self) -> Sweeper:
        return self._store.maintenance.sweeper()

    def stand_for_leader(self) -> None:
        """Tell a worker that nobody seems to be doing the maintenance."""
        self._may_lead.set()

    def stop(self) -> None:
        self._stopped = True
        self._stops.put(None)

    def run(self) -> None:
        outage, is_scheduler = OutageLog(), self._role == "scheduler"
        while not self._stopped:
            try:
                pause = self.round()
                outage.up()
            except (Unavailable, ConfigError) as error:
                # A worker's supervisor reports both.
                if is_scheduler and isinstance(error, ConfigError) and self._store is self._app.store:
                    raise
                if is_scheduler:
                    outage.down(error)
                self._last_round, pause = 0.0, RETRY_SECONDS
            if self._is_leader():
                with contextlib.suppress(Empty):
                    self._stops.get(timeout=pause)
            else:
                self._may_lead.wait(_CLOCK_SECONDS)

    def round(self) -> float:
        """Returns how long to wait before the next. Raises only if Redis cannot be used at all."""
        began, self._next_round = time.monotonic(), math.inf
        if self._is_leader():
            self._run_all_parts(began)
        if not self._is_leader():
            # After a step back, a leader that has died would seem to hold its role until the clock caught up.
            self._errors.guard("round: clock", lambda: _log_steps(self._clock.poll()))
            return 0
        for i in range(len(self._periodic_tasks)):
            self._run_if_due(i, began)
        if not self._next_round:
            return 0
        # A longer gap would look like an outage.
        longest = max(self._grace() / 2, _ROUND_SECONDS)
        next_round = min(self._next_round, self._pending_at, began + longest)
        return max(next_round - time.monotonic(), _SHORTEST_PAUSE)

    def _run_if_due(self, index: int, began: float) -> None:
        """Times count from when the round `began`, so that an idle process does all in one round."""
        every, periodic_task = self._periodic_tasks[index]
        gate = periodic_task if isinstance(periodic_task, WhenPending) else None
        if gate and not (gate.kind in self._pending or gate.is_active()):
            return
        if began < self._due[index]:
            if gate:  # Its work is waiting.
                self._plan_round(self._due[index])
        elif self._errors.guard(_name_of(gate.work if gate else periodic_task), periodic_task) is True:
            self._due[index] = self._next_round = 0
        else:
            self._due[index] = max(began + every, time.monotonic() + every / 2)
            if gate:
                self._pending.discard(gate.kind)

    def _plan_round(self, at: float) -> None:
        self._next_round = min(self._next_round, at)

    def _is_leader(self) -> bool:
        return self._role == "scheduler" or self._may_lead.is_set()

    def _grace(self) -> float:
        return min(self._app.lease / 2, _LONGEST_GRACE)

    def _run_all_parts(self, now: float) -> None:
        grace, own_queues = self._grace(), None
        if now >= self._pending_at:
            own_queues = self._app.queue_names()
        # After an outage, or any gap that may have been one, live workers get time to renew their leases.
        if now - self._last_round > max(grace, 1):
            self._connected_since = now
        reclaim = now - self._connected_since >= grace
        try:
            self._run_parts(reclaim, own_queues=own_queues)
        except Unavailable:
            raise
        except Exception:  # One part that fails must not stop the others, so each is now tried alone.
            parts = maintenance.ROUND_PARTS
            self._pending.update(Pending)
            self._plan_round(now + _ROUND_SECONDS)
        else:
            parts = ()
            self._errors.clear(f"round: {part}" for part in maintenance.ROUND_PARTS)
        for part in parts:
            self._errors.guard(f"round: {part}", partial(self._run_parts, reclaim, part))
        self._last_round = now
        if own_queues is not None:
            self._pending_at = now + _PENDING_SECONDS

    def _run_parts(self, reclaim: bool, only: str = "", own_queues: Sequence[str] | None = None) -> None:
        sent, checked_time = time.monotonic(), self._clock.checked_time
        result = self._store.maintenance.run_round(
            self._name,
            self._role,
            _ROLE_SECONDS,
            reclaim=reclaim,
            expired_by=checked_time or maintenance.END_OF_TIME,
            watches_clock=True,
            only=only,
            grace=self._grace(),
            own_queues=own_queues,
        )
        if result is None:
            self._may_lead.clear()
            return
        # Every shard finds the same, so only the first warns.
        say = log.warning if self._store is self._app.store else log.debug
        for consumer in result.reclaimed:
            say("The lease of process %s ran out. Its jobs are queued again.", consumer)
        for worker in result.vanished:
            say("Worker %s vanished without signing off.", worker)
        self._pending |= result.pending
        if result.next_in is not None:
            self._plan_round(result.next_in and time.monotonic() + result.next_in)
        if only in ("", "clock"):
            _log_steps(self._clock.check(result.clock, sent))

    def _sweep(self) -> None:
        repairs = self._sweeper.sweep_as_needed()
        for repair in repairs[:_MOST_REPAIRS_LOGGED]:
            log.warning("Repaired: %s.", repair)
        if len(repairs) > _MOST_REPAIRS_LOGGED:
            log.warning("Repaired %d more.", len(repairs) - _MOST_REPAIRS_LOGGED)


def _log_steps(steps: Sequence[float]) -> None:
    for seconds in steps:
        if seconds > 0:
            effect = "Timers and schedules follow it. Leases are extended, and expiry waits for up to a day."
        else:
            effect = "Leases, delays and schedules that it has left too far ahead are moved back."
        direction = "forward" if seconds > 0 else "back"
        log.warning("Redis's clock stepped %s by %s s. %s", direction, f"{abs(seconds):,.1f}", effect)


def _name_of(periodic_task: Callable[[], object]) -> str:
    """Such as `cron.ScheduleRunner.look`."""
    name = getattr(periodic_task, "__qualname__", type(periodic_task).__name__)
    return f"{periodic_task.__module__.rpartition('.')[2]}.{name}"
