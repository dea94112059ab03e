"""A stopped run gets its cleanup, and nothing of a run reaches a later one."""

from tests.chaos.checker.rules import Rules
from tests.chaos.history import Harm, unpack_start

_CLEANUP_SECONDS = 6.0  # No cleanup outlasts its task's stop_grace, so a later fault did not end it.


class Stops(Rules):
    def __init__(self, setting, verdict, runs):
        super().__init__(setting, verdict)
        self._runs, self._interrupted, self._cleaning, self._outlived = runs, {}, {}, set()

    def on_interrupted(self, position, flavour, member, pid, job, lane, thread, at):
        if thread:
            self._interrupted[pid, thread] = job
            self.figures["threads interrupted"] += 1

    def on_started(self, position, flavour, member, pid, job, lane, detail, at):
        if before := self._interrupted.pop((pid, unpack_start(detail)[2]), None):
            self.flag("interrupted threads used again", f"job {job} got the thread of job {before}")

    def on_cleanup_began(self, position, flavour, member, pid, job, lane, attempt, at):
        self._cleaning[self._run(job, pid, attempt)] = at

    def on_cleanup_ended(self, position, flavour, member, pid, job, lane, attempt, at):
        del self._cleaning[self._run(job, pid, attempt)]
        self.figures["cleanups"] += 1

    def on_thread_worked(self, position, flavour, member, pid, job, lane, attempt, at):
        if not self.setting.is_frozen(pid, position):
            self._check_work(self._run(job, pid, attempt), lane, "a thread")

    def on_subprocess_worked(self, position, flavour, member, pid, job, lane, attempt, at):
        """A signal can kill or freeze those who would have stopped the subprocess."""
        run = self._run(job, pid, attempt)
        # The record was made when the subprocess began, so `at` is no later than that.
        if not self.setting.struck(run, at + _CLEANUP_SECONDS, (Harm.SIGNAL, Harm.KILLED_BY_JOB)):
            self._check_work(run, lane, "a subprocess")

    def _run(self, job, pid, attempt):
        return next(run for run in reversed(self._runs.of(job)) if (run.pid, run.attempt) == (pid, attempt))

    def _check_work(self, run, lane, who):
        head = self._runs.lanes.head.get(lane, run.job)
        if (self._runs.latest[run.job] is not run or head != run.job) and run not in self._outlived:
            self._outlived.add(run)
            self.flag("work that outlived its run", f"{who} of {run} went on after job {head} had started")

    def conclude(self):
        for run, at in self._cleaning.items():
            if not self.setting.met_crash(run) and not self.setting.struck(run, at + _CLEANUP_SECONDS):
                self.flag("cleanups cut short", str(run))
