"""How much to claim, and from which queue. Plain decisions, with no I/O."""

from collections.abc import Sequence

from lanework.queues.claims import Stop, Turn
from lanework.tasks.options import Queue

AHEAD_MICROSECONDS = 10_000
"""How much work a process claims beyond its free threads."""

ASYNC_BUNCH = 32
"""How many slow async jobs one call claims. Those that start together end together, in one queue."""

_QUICK_MICROSECONDS = 2_000
_OVERHEAD_MICROSECONDS = 35
_REMEMBERED_RUNS = 200
_MOST_QUICK_TASKS = 32


def gathering_time(microseconds: int) -> float:
    """How long to wait after a job of this length for others to end, to settle them in one call."""
    return 0 if microseconds < _QUICK_MICROSECONDS else min(microseconds / 20e6, 0.001)


class RunTimes:
    """Each task's mean time over its latest runs in this process."""

    def __init__(self) -> None:
        self._means: dict[str, tuple[float, int]] = {}

    def record(self, task: str, microseconds: int) -> None:
        mean, runs = self._means.pop(task, (0.0, 0))
        runs += runs < _REMEMBERED_RUNS
        self._means[task] = (mean + (microseconds - mean) / runs, runs)

    def last_was_quick(self) -> bool:
        return next(reversed(self._means.values()), (_QUICK_MICROSECONDS, 0))[0] < _QUICK_MICROSECONDS

    def quick(self) -> dict[str, int]:
        """The price of claiming one job ahead, for the quick tasks that ran last."""
        latest = list(self._means.items())[-_MOST_QUICK_TASKS:]
        return {
            task: int(mean) + _OVERHEAD_MICROSECONDS
            for task, (mean, _) in latest
            if mean < _QUICK_MICROSECONDS
        }


class Rotation:
    """Each claim moves its queue's turn on by 1/weight, and the lowest turn goes next."""

    def __init__(self, queues: Sequence[Queue]) -> None:
        self.turns = [Turn(queue.name, 0.0, queue.weight, queue.concurrency or 0) for queue in queues]

    def advance(self, turns: Sequence[float], stops: Sequence[Stop]) -> None:
        """Turns stay within one round of each other, so that an idle queue saves up no advantage."""
        busy = [turn for turn, stop in zip(turns, stops, strict=True) if stop in (Stop.NO_ROOM, Stop.MORE)]
        lowest = min(busy) if busy else max(turns)
        self.turns = [
            Turn(old.queue, min(max(turn - lowest, 0.0), 1.0), old.weight, old.concurrency)
            for old, turn in zip(self.turns, turns, strict=True)
        ]
