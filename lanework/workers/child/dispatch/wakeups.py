"""Blocks on the queues' wake-up lists, so that an idle child hears of a new job at once."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from lanework.queues.store import Store
from lanework.values.errors import ConfigError, Unavailable
from lanework.workers.outages import RETRY_SECONDS

BLOCK_SECONDS = 5.0


class WakeupListener:
    """A wake-up reaches only one consumer. So a child listens only while it could take the next job.

    The dispatcher sets `queues` and `is_wanted`, and `run` has a thread of its own.
    """

    def __init__(self, store: Store, on_wakeup: Callable[[], None]) -> None:
        self.queues: Sequence[str] = ()
        self.is_wanted = threading.Event()
        self._store, self._on_wakeup = store, on_wakeup
        self._blocked_on: Sequence[str] = self.queues
        self._woken: deque[str] = deque()

    def may_miss_some(self) -> bool:
        """True from a change of `queues` until the call that blocks on the old ones has ended."""
        return self._blocked_on is not self.queues

    def take_woken(self) -> list[str]:
        return [self._woken.popleft() for _ in range(len(self._woken))]

    def run(self) -> None:
        while self.is_wanted.wait():
            self._blocked_on = self.queues
            try:
                if not (queue := self._store.claims.wait_for_wakeup(self._blocked_on, BLOCK_SECONDS)):
                    continue  # Each second, maintenance sends a wake-up for any work whose own was lost.
                self._woken.append(queue)
            except (Unavailable, ConfigError):
                time.sleep(RETRY_SECONDS)
            self.is_wanted.clear()
            self._on_wakeup()
