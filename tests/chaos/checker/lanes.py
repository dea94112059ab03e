"""A lane has one order, and a delayed job is not early."""

import math
from typing import NamedTuple

from tests.chaos.checker.rules import Rules
from tests.chaos.history import DELAY, Flavour

_ROUNDING = 0.002  # Redis counts whole milliseconds.


class _Joining(NamedTuple):
    """The span in which Redis heard of a job, or it fell due."""

    earliest: float
    latest: float
    job: int
    offered_at: float


class Lanes(Rules):
    def __init__(self, setting, verdict):
        super().__init__(setting, verdict)
        self.head = {}
        """Lane -> the job that started last."""
        self._left, self._accepted, self._joining = set(), set(), {}
        self._last_to_join, self._highest, self._highest_delayed, self._overtaken = {}, {}, {}, {}

    def on_offered(self, position, flavour, member, pid, job, lane, detail, at):
        if lane or flavour == Flavour.DELAYED:
            earliest = at + (DELAY if flavour == Flavour.DELAYED else 0) - _ROUNDING
            self._joining.setdefault(job, _Joining(earliest, math.inf, job, at))

    def on_accepted(self, position, flavour, member, pid, job, lane, detail, at):
        self._accepted.add(job)
        # A row of the outbox joins its lane when it is sent, and nobody outside knows when that is.
        if flavour != Flavour.BY_OUTBOX and (joining := self._joining.get(job)):
            latest = at + (DELAY if flavour == Flavour.DELAYED else 0) + _ROUNDING
            self._joining[job] = joining._replace(latest=min(latest, joining.latest))

    def check_start(self, run, flavour, lane):
        job, is_delayed = run.job, flavour == Flavour.DELAYED
        joining = self._joining.pop(job, None)
        if joining and is_delayed and self.setting.clock_stepped(joining.offered_at, run.began):
            joining = None  # Nobody outside knows when it fell due.
            self.figures["delays that a clock step crossed"] += 1
        if joining and run.began < joining.earliest:
            self.flag("run early", f"job {job} started before its delay was over")
        before = self.head.get(lane)
        if not lane or before == job:
            return
        self.head[lane] = job
        self._left.add(before)
        if job in self._left:
            self.flag("out of order", f"job {job} ran again after job {before} in lane {lane}")
            return
        if joining:
            self._check_times(joining, lane)
        if joining or not is_delayed:
            self._check_numbers(job, lane, is_delayed)

    def _check_times(self, joining, lane):
        last = self._last_to_join.get(lane, joining)
        if joining.latest < last.earliest:
            self._overtaken[joining.job] = last.job
        self._last_to_join[lane] = max(last, joining)

    def _check_numbers(self, job, lane, is_delayed):
        """One producer fills a lane, in the order of the numbers. All delays are equally long."""
        if job < (passed_by := (self._highest_delayed if is_delayed else self._highest).get(lane, 0)):
            self._overtaken[job] = passed_by
        self._highest[lane] = max(job, self._highest.get(lane, 0))
        if is_delayed:
            self._highest_delayed[lane] = max(job, passed_by)

    def conclude(self):
        for job, later in self._overtaken.items():
            if job in self._accepted:  # An unanswered call can reach Redis after the next one.
                self.flag("out of order", f"job {later} ran before job {job}")
