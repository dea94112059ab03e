"""A lock has one holder at a time, and its fences grow, unless the holder is told that it was lost."""

from tests.chaos.checker.rules import Rules, Run
from tests.chaos.history import Hold


class Locks(Rules):
    def __init__(self, setting, verdict):
        super().__init__(setting, verdict)
        self._holders, self._highest, self._lost, self._suspects = {}, {}, set(), {}

    def on_lock_held(self, position, hold, member, pid, job, lock, fence, at):
        if hold == Hold.LOST:
            self.figures["locks lost"] += 1
            self._lost.add((lock, fence))
        elif hold == Hold.ENDED:
            self._let_go(job, pid)
        elif not self.setting.is_frozen(pid, position):
            self._take(Run(job, pid, member, at, 1), lock, fence, position)

    def on_interrupted(self, position, flavour, member, pid, job, *_):
        self._let_go(job, pid)

    def _take(self, run, lock, fence, position):
        self.figures["locks taken"] += 1
        other, its_fence = self._holders.get(lock, (None, 0))
        if fence <= self._highest.get(lock, 0):
            self._suspects[lock, fence] = f"job {run.job} took lock {lock} with an old fence"
            return
        if other and self.setting.still_runs(other, position):
            self._suspects[lock, its_fence] = f"job {run.job} took lock {lock} beside job {other.job}"
        self._holders[lock], self._highest[lock] = (run, fence), fence

    def _let_go(self, job, pid):
        self._holders = {lock: held for lock, held in self._holders.items() if held[0][:2] != (job, pid)}

    def conclude(self):
        for hold, example in self._suspects.items():
            if hold not in self._lost:
                self.flag("locks held twice", example)
