"""How much to claim, and from which queue. Plain decisions, with no I/O."""

import heapq
from collections.abc import Iterable, Sequence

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
_MOST_ASKED = 16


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


def fair_share(ended: int, running: int) -> int:
    """How many slow jobs one call takes. The rest ring the bell, which the longest idle process answers."""
    return ended + max(1, running // 2)


class Rotation:
    """Each claim moves its queue's turn on by 1/weight, and the lowest turn goes next.

    One call asks about a few queues at most. Where there are more, those that were found empty are left out
    until something says that they have work again.
    """

    def __init__(self, queues: Sequence[Queue]) -> None:
        self.has_many = len(queues) > _MOST_ASKED
        self._queues = {queue.name: queue for queue in queues}
        self._turns = dict.fromkeys(self._queues, 0.0)
        self._lowest = 0.0
        self._awake = set(self._queues)
        self._asked: set[str] = set()
        weighty = sorted((each for each in queues if each.weight > 1), key=lambda each: -each.weight)
        self._always = [each.name for each in weighty[: _MOST_ASKED // 2]]
        self._choose()

    @property
    def names(self) -> list[str]:
        return list(self._queues)

    def has_unasked(self) -> bool:
        return not self._awake <= self._asked

    def wake(self, names: Iterable[str]) -> None:
        if self.has_many and (woken := (self._queues.keys() & names) - self._awake):
            self._awake |= woken
            self._choose()

    def advance(self, turns: Sequence[float], stops: Sequence[Stop]) -> None:
        """Turns stay within one round of each other, so that an idle queue saves up no advantage."""
        self._asked = {asked.queue for asked in self.turns}
        busy = self._awake - self._asked if self.has_many else set()
        for asked, turn, stop in zip(self.turns, turns, stops, strict=True):
            self._turns[asked.queue] = self._lowest + turn
            if stop not in (Stop.EMPTY, Stop.SHUT):
                busy.add(asked.queue)
        self._awake = busy
        lowest = min(map(self._turns.__getitem__, busy)) if busy else self._lowest + max(turns, default=0)
        self._lowest = max(lowest, self._lowest)
        for name in self._asked:
            self._turns[name] = min(self._turns[name], self._lowest + 1)
        self._choose()

    def _choose(self) -> None:
        names: Iterable[str] = self._queues
        if self.has_many:
            next_up = heapq.nsmallest(_MOST_ASKED, self._awake, key=self._turns.__getitem__)
            names = list(dict.fromkeys([*self._always, *next_up]))[:_MOST_ASKED]
        self.turns = [
            Turn(
                queue.name,
                max(self._turns[queue.name] - self._lowest, 0),
                queue.weight,
                queue.concurrency or 0,
            )
            for queue in map(self._queues.__getitem__, names)
        ]
