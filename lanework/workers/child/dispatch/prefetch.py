"""How many jobs to claim, going by how long each task has taken. Plain decisions, with no I/O."""

from collections.abc import Iterable

from lanework.queues.claims.values import MOST_CLAIMS
from lanework.workers.child.execution import Execution

PREFETCH_MICROSECONDS = 10_000
"""How much work a process claims beyond its free threads."""

_MOST_SLOW_ASYNC = 32
_QUICK_MICROSECONDS = 2_000
_OVERHEAD_MICROSECONDS = 35
_REMEMBERED_RUNS = 200
_MOST_QUICK_TASKS = 32


def grouping_time(microseconds: int) -> float:
    """How long to wait after a job of this length for others to end, to acknowledge them in one call."""
    return 0 if microseconds < _QUICK_MICROSECONDS else min(microseconds / 20e6, 0.001)


def fair_share(ended: int, running: int) -> int:
    """How many slow jobs one call takes. For the rest, Redis wakes the process that has idled longest."""
    return ended + max(1, running // 2)


class RunTimes:
    """Each task's mean time over its latest runs in this process."""

    def __init__(self) -> None:
        self.total_runs = 0
        self._means: dict[str, tuple[float, int]] = {}

    def record(self, ended: Iterable[Execution]) -> None:
        means = self._means
        for execution in ended:
            if microseconds := execution.outcome.microseconds:
                self.total_runs += 1
                mean, runs = means.pop(execution.claim.task, (0.0, 0))
                runs += runs < _REMEMBERED_RUNS
                means[execution.claim.task] = (mean + (microseconds - mean) / runs, runs)

    def most_async(self) -> int:
        """How many async jobs one call claims. Slow ones that start together would all end together."""
        last_mean, _ = next(reversed(self._means.values()), (_QUICK_MICROSECONDS, 0))
        return MOST_CLAIMS if last_mean < _QUICK_MICROSECONDS else _MOST_SLOW_ASYNC

    def quick(self) -> dict[str, int]:
        """The microseconds that one prefetched job takes, for the quick tasks that ran last."""
        latest = list(self._means.items())[-_MOST_QUICK_TASKS:]
        return {
            task: int(mean) + _OVERHEAD_MICROSECONDS
            for task, (mean, _) in latest
            if mean < _QUICK_MICROSECONDS
        }
