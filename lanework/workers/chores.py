"""The chores that keep jobs moving. Every scheduler does them; while none runs, one worker does."""

import threading
import time
from collections.abc import Callable, Sequence

from lanework.app import App
from lanework.queues import chores, locks
from lanework.queues.chores import Role
from lanework.tasks.errors import ConfigError, Unavailable
from lanework.workers.logs import log
from lanework.workers.outages import RETRY_SECONDS, OutageLog

HEALTH_SECONDS = 5.0
_TICK_SECONDS = 0.2
_RING_SECONDS = 1.0
_ROLE_SECONDS = 3.0
_LONGEST_GRACE = 5.0
_MOST_REPAIRS_LOGGED = 20

Duty = tuple[float, Callable[[], object]]
"""Something to call every so many seconds. If it returns True, it has more to do at once."""


class Chores:
    def __init__(self, app: App, name: str, role: Role, duties: Sequence[Duty] = ()) -> None:
        self._app, self._name, self._role = app, name, role
        self._duties: list[Duty] = [
            (_RING_SECONDS, self._ring),
            (HEALTH_SECONDS, self._sweep),
            *duties,
            *app.duties,
        ]
        self._due = [0.0] * len(self._duties)
        self._offered = threading.Event()
        self._stopped = False
        self._in_touch_since = self._last_tick = 0.0
        self._redis_time = 0

    def offer(self) -> None:
        """Tell a worker that nobody seems to be doing the chores."""
        self._offered.set()

    def stop(self) -> None:
        self._stopped = True

    def run(self) -> None:
        outage, is_scheduler = OutageLog(), self._role == "scheduler"
        while not self._stopped and (is_scheduler or self._offered.wait()):
            try:
                pause = self._round()
                outage.up()
            except (Unavailable, ConfigError) as error:
                # A worker's supervisor reports both.
                if is_scheduler and isinstance(error, ConfigError):
                    raise
                if is_scheduler:
                    outage.down(error)
                self._last_tick, pause = 0.0, RETRY_SECONDS
            time.sleep(pause)

    def _round(self) -> float:
        """Returns how long to wait before the next."""
        now, grace = time.monotonic(), min(self._app.lease / 2, _LONGEST_GRACE)
        # After an outage, or any gap that may have been one, live workers get time to renew their leases.
        if now - self._last_tick > max(grace, 1):
            self._in_touch_since = now
        reclaim = now - self._in_touch_since >= grace
        tick = chores.tick(
            self._app.link,
            self._name,
            self._role,
            _ROLE_SECONDS,
            reclaim=reclaim,
            expired_by=self._redis_time,
        )
        self._last_tick = now
        if tick is None:
            self._offered.clear()
            return 0
        self._redis_time = tick.now
        for holder in tick.reclaimed:
            log.warning("The lease of process %s ran out. Its jobs are queued again.", holder)
        for worker in tick.vanished:
            log.warning("Worker %s vanished without signing off.", worker)

        pause = _TICK_SECONDS if tick.next_in is None else min(tick.next_in, _TICK_SECONDS)
        for i, (every, duty) in enumerate(self._duties):
            if time.monotonic() >= self._due[i]:
                has_more = self._do(duty)
                self._due[i] = 0 if has_more else time.monotonic() + every
                pause = 0 if has_more else pause
        return pause

    @staticmethod
    def _do(duty: Callable[[], object]) -> bool:
        try:
            return duty() is True
        except (Unavailable, ConfigError):
            raise
        except Exception:  # One duty that meets damaged data must not stop the others, or the worker.
            log.exception("A chore failed, and will be tried again.")
            return False

    def _ring(self) -> bool:
        return chores.ring(self._app.link)

    def _sweep(self) -> None:
        locks.sweep(self._app.link)
        repairs = chores.sweep(self._app.link)
        for repair in repairs[:_MOST_REPAIRS_LOGGED]:
            log.warning("Repaired: %s.", repair)
        if len(repairs) > _MOST_REPAIRS_LOGGED:
            log.warning("Repaired %d more.", len(repairs) - _MOST_REPAIRS_LOGGED)
