"""Follows one job by polling. Its end wakes the watcher at once, and is kept for it as for `result()`."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from lanework.queues.jobs.records import JobInfo, Status
from lanework.queues.jobs.result_waiters import ResultWaiter
from lanework.queues.operations import Operation
from lanework.values.errors import Unavailable

ENDED = (Status.FINISHED, Status.FAILED, Status.CANCELED)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


def state_of(info: JobInfo) -> tuple[object, ...]:
    """What counts as a change."""
    return (
        info.status,
        info.phase,
        info.stopping,
        info.failures,
        info.waits,
        info.progress,
        info.progress_message,
    )


class Watcher:
    def __init__(self, look: Callable[[str], Operation[JobInfo]], waiter: ResultWaiter) -> None:
        self._look, self._waiter = look, waiter
        self._last: JobInfo | None = None

    @property
    def has_seen_end(self) -> bool:
        return bool(self._last and self._last.status in ENDED)

    def next_change(self, deadline: float) -> Operation[JobInfo | None]:
        """The first call gives the job as it is. None at the deadline. Later calls wait out an outage."""
        if self._last is None:
            self._last = yield from self._look(self._waiter.token)
            return self._last
        began = monotonic()
        while (now := monotonic()) < deadline:
            pause = min(max((now - began) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            yield from self._waiter.pause_until(min(now + pause, deadline))
            with suppress(Unavailable):
                if state_of(info := (yield from self._look(self._waiter.token))) != state_of(self._last):
                    self._last = info
                    return info
        return None

    def close(self) -> None:
        self._waiter.close()
