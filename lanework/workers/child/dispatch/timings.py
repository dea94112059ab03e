"""Gathers the wait and run times of a child's jobs. They go to Redis every few seconds, not with each job."""

from collections import defaultdict
from collections.abc import Sequence
from time import monotonic

from lanework.queues.reports.histograms import Timings
from lanework.workers.child.execution import Execution

_SEND_EVERY = 10.0
_MOST_UNCOUNTED = 2000  # Counting many at once costs each job far less.


class GatheredTimings:
    def __init__(self) -> None:
        self._times: defaultdict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        self._uncounted = 0
        self._counted: defaultdict[str, Timings] = defaultdict(Timings)
        self._send_at = 0.0

    def record(self, ended: Sequence[Execution]) -> None:
        for execution in ended:
            # It has none if it never began. So no task is counted that the app lacks, and no wait twice.
            if microseconds := execution.outcome.microseconds:
                claim = execution.claim
                waits, runs = self._times[claim.task]
                runs.append(microseconds)
                if claim.waited is not None:
                    waits.append(claim.waited * 1000)
        self._uncounted += len(ended)
        if self._uncounted > _MOST_UNCOUNTED:
            self._count()

    def take(self, *, is_last: bool) -> dict[str, Timings]:
        """All that has gathered, if it is time to send it."""
        if not (self._times or self._counted) or not (is_last or monotonic() >= self._send_at):
            return {}
        self._count()
        taken, self._counted, self._send_at = self._counted, defaultdict(Timings), monotonic() + _SEND_EVERY
        return taken

    def _count(self) -> None:
        for task, (waits, runs) in self._times.items():
            self._counted[task].wait.observe(waits)
            self._counted[task].run.observe(runs)
        self._times.clear()
        self._uncounted = 0
