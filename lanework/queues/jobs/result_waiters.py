"""When a caller in `result()` looks at its job again.

Redis wakes the callers of a watched job when that ends: see history/_readers.lua. They still look every
second, which renews their tokens and makes up for a lost wake-up. The others poll.
"""

import itertools
import os
from collections.abc import Callable
from time import monotonic
from weakref import WeakValueDictionary

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.operations import Operation
from lanework.queues.scripting.scripts import text
from lanework.queues.wakeups import BLOCK_SECONDS, Listeners, WakeupReader, notify, wait_until

_WATCHED_PAUSE = 1.0
_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.25


class _Watch:
    """What the callers of one job share. It lasts for as long as any of them does."""

    def __init__(self) -> None:
        self.listeners: Listeners = set()
        self.wakeups = 0

    def wake(self) -> None:
        self.wakeups += 1
        notify(self.listeners)


class ResultWaiter:
    """One call of `result()`. Make it before the first look, so that it misses no wake-up."""

    def __init__(self, token: str, watch: _Watch, can_hear: Callable[[], bool]) -> None:
        self.token = token
        self._watch, self._can_hear = watch, can_hear
        self._began, self._heard = monotonic(), watch.wakeups

    def pause(self, deadline: float, *, is_watched: bool) -> Operation[None]:
        """Until the next look is due. A poll waits for a tenth of the time so far."""
        now = monotonic()
        poll = min(max((now - self._began) / 10, _SHORTEST_POLL), _LONGEST_POLL)
        until = min(now + (_WATCHED_PAUSE if is_watched and self._can_hear() else poll), deadline)
        return self._wait(until)

    def pause_until(self, until: float) -> Operation[None]:
        """Or until the job ends."""
        self._can_hear()
        return self._wait(until)

    def _wait(self, until: float) -> Operation[None]:
        watch = self._watch
        yield from wait_until(watch.listeners, lambda: watch.wakeups != self._heard, until)
        self._heard = watch.wakeups

    def close(self) -> None:
        """An error's traceback may keep this object, and must not keep the reader's thread."""
        del self._watch


class ResultWaiters:
    """Those of one process."""

    def __init__(self, client: Client) -> None:
        self.pid = os.getpid()
        self._client = client
        self._name, self._numbers = f"#{os.urandom(8).hex()}", itertools.count()
        self._watches: WeakValueDictionary[str, _Watch] = WeakValueDictionary()
        self._reader = WakeupReader(
            "lanework-results", lambda: bool(self._watches), self._read, BLOCK_SECONDS
        )
        self._has_failed = False

    def add(self, job_id: str) -> ResultWaiter:
        watch = self._watches.setdefault(job_id, _Watch())
        return ResultWaiter(f"{self._name}.{next(self._numbers)}", watch, self._can_hear)

    def _can_hear(self) -> bool:
        try:
            self._reader.start_if_needed()
        except RuntimeError:  # Python is shutting down, or the system has no thread to spare.
            return False
        return not self._has_failed

    def _read(self) -> None:
        key = Key.result_wakeup.under(self._client.prefix, self._name)
        try:
            woken = self._client.wait([key], BLOCK_SECONDS, only_if_spare=True)
        except Exception:
            self._has_failed = True
            for each in self._watches.valuerefs():
                if live := each():
                    live.wake()
            raise
        self._has_failed = False
        if woken and (watch := self._watches.get(text(woken[1]))):
            watch.wake()
