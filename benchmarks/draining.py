"""Timing a drain, in the same way for every queue."""

import time
from dataclasses import dataclass

from benchmarks.adapters.base import Adapter
from benchmarks.tally import now
from benchmarks.trial import Trial, TrialFailed, fresh_trial

WARM_UP = 0.3
WINDOW = 1.5


class BacklogTooSmall(TrialFailed):
    pass


@dataclass(frozen=True)
class Drain:
    rate: float
    redis_microseconds: float
    """Redis's CPU time for each job."""


def timed_drain(trial: Trial, jobs: range, warm_up: float = WARM_UP, shortest: float = WINDOW / 2) -> Drain:
    """The clock starts `warm_up` after the first job has run, so start-up is left out.

    It stops after the window, or sooner if the backlog runs low, so the workers never want for jobs.
    """
    tally, called = trial.tally, now()
    low = tally.sample(jobs).count(0) // 10
    trial.wait_until(lambda: max(tally.sample(jobs)) > called, "the first job to run")
    time.sleep(warm_up)
    cpu, start = trial.redis_cpu(), now()
    while now() - start < WINDOW and tally.sample(jobs).count(0) > low:
        time.sleep(0.03)
    cpu, end = trial.redis_cpu() - cpu, now()
    trial.check_workers()
    if end - start < shortest or not tally.sample(jobs).count(0):
        raise BacklogTooSmall("the backlog ran out too soon to time it")
    if not (ran := tally.ran_between(jobs, start, end)):
        raise trial.failure("no job ran while the clock did")
    return Drain(ran / (end - start), cpu / ran * 1e6)


@dataclass
class Workload:
    """A drain that can be repeated. Each trial sizes its backlog from the rate of the one before."""

    adapter: Adapter
    job: str
    expected_rate: float
    lane_size: int | None = None
    in_flight: int | None = None
    held_by_a_limit: int | None = None

    def drain(self, processes: int) -> Drain:
        for _ in range(3):
            try:
                return self._drain(processes)
            except BacklogTooSmall:
                self.expected_rate *= 2.5
        return self._drain(processes)

    def _drain(self, processes: int) -> Drain:
        # A thousand jobs in flight first have to open their connections.
        warm_up = 2 * WARM_UP if self.in_flight else WARM_UP
        backlog = int(self.expected_rate * (warm_up + WINDOW) * 1.1) + 20 + (self.in_flight or 0)
        shape = {"lane_size": self.lane_size} if self.lane_size else {}
        with fresh_trial(self.adapter, mixed=self.held_by_a_limit is not None) as trial:
            if self.held_by_a_limit:
                trial.fill("limited", 1 + self.held_by_a_limit)  # the first takes the limit and keeps it
            jobs = trial.fill(self.job, backlog, **shape)
            trial.start_workers(processes, self.in_flight)
            drain = timed_drain(trial, jobs, warm_up)
            trial.kill_workers()
            if self.lane_size and (wrong := trial.tally.out_of_order(jobs, self.lane_size)):
                raise TrialFailed(f"{wrong} jobs ran out of their lane's order")
            if self.held_by_a_limit and trial.tally.waiting(range(jobs.start)) != self.held_by_a_limit:
                raise TrialFailed("the limit did not hold all of its jobs but one")
        self.expected_rate = drain.rate
        return drain
