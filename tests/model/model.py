"""What the scripts should do, said as simply as possible. Times are seconds."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

KEEP, KEEP_KEY, SLOTS = 250, 450, 2
ENDED = ("finished", "canceled")


@dataclass(eq=False)
class Job:
    id: str
    task: str
    queue: str
    lane: str | None = None
    key: str | None = None
    argument: int = 0
    phase: str = "new"
    due: tuple = ()
    not_before: float = 0
    ended_at: float = 0
    failures: int = 0
    cursor: bytes | None = None
    token: str | None = None
    canceling: bool = False
    forgotten: bool = False
    steps: dict = field(default_factory=dict)
    parents: list = field(default_factory=list)
    dependents: list = field(default_factory=list)
    batch: "Batch | None" = None


@dataclass(eq=False)
class Batch:
    callback: Job
    members: list


class Model:
    def __init__(self):
        self.now = 0
        self.jobs, self.keys, self.lanes = {}, {}, defaultdict(list)
        self.paused, self.closed, self.counts = set(), set(), Counter()
        self._serial = itertools.count()

    def having(self, *phases):
        return [job for job in self.jobs.values() if job.phase in phases]

    def owner(self, task, key):
        job = self.keys.get((task, key))
        is_free = not job or job.phase == "canceled"
        return None if is_free or (job.phase == "finished" and self.now >= job.ended_at + KEEP_KEY) else job

    def accept(self, job, delay=0):
        self.jobs[job.id], job.not_before = job, self.now + delay
        self.counts["accepted"] += 1
        if job.key:
            self.keys[job.task, job.key] = job
        for parent in job.parents:
            parent.dependents.append(job)
        job.parents = [parent for parent in job.parents if parent.phase != "finished"]
        if job.parents:
            job.phase = "after"
        else:
            self._release(job)

    def accept_batch(self, callback, members):
        self.jobs[callback.id], callback.phase = callback, "after"
        self.counts["accepted"] += 1
        batch = Batch(callback, members)
        for job in members:
            job.batch = batch
            self.accept(job)
        self._complete(batch)

    def claimable(self):
        """The jobs that may start, and how many of them can at once."""
        ready = [job for job in self.having("ready") if not {job.queue, job.task} & self.paused]
        limited = sum(job.task == "limited" for job in ready)
        free = SLOTS - sum(job.task == "limited" for job in self.having("running"))
        return ready, len(ready) - limited + min(limited, free)

    def acknowledge(self, job, ending, *, delay=0, hold=True, leave_lane=False):
        job.token = None
        if job.canceling:
            self.cancel(job)
        elif ending == "finish":
            self._finish(job)
        elif ending == "dead":
            job.phase, job.failures = "dead", job.failures + 1
            self.counts["dead"] += 1
            if not hold:
                self._leave_lane(job)
        elif ending in ("retry", "snooze", "unknown task"):
            job.failures += ending == "retry"
            if leave_lane:
                self._leave_lane(job)
            self._schedule(job, "delayed" if leave_lane else "backoff", self.now + delay)
        else:
            job.phase = "ready"

    def cancel(self, job):
        job.phase = "canceled"
        self.counts["canceled"] += 1
        self._leave_lane(job)
        self._complete(job.batch)
        for child in self.having("after"):
            if job in child.parents and child.phase == "after":
                self.cancel(child)

    def retry_dead_letter(self, job):
        job.failures = 0
        self._enter_queue(job)

    def advance(self, seconds):
        self.now += seconds
        for job in self.having("finished"):
            is_read = any(dependent.phase not in ENDED for dependent in job.dependents)
            job.forgotten |= self.now >= job.ended_at + KEEP and not is_read
        for job in sorted(self.having("delayed", "backoff"), key=lambda job: job.due):
            if job.due[0] <= self.now:
                self._enter_queue(job)

    def _finish(self, job):
        job.phase, job.ended_at = "finished", self.now
        self.counts["finished"] += 1
        self._leave_lane(job)
        for child in self.having("after"):
            if job in child.parents:
                child.parents = [parent for parent in child.parents if parent is not job]
                if not child.parents:
                    self._release(child)
        self._complete(job.batch)

    def _complete(self, batch):
        if batch and batch.callback.phase == "after" and all(job.phase in ENDED for job in batch.members):
            self._enter_queue(batch.callback)

    def _release(self, job):
        if job.not_before > self.now:
            self._schedule(job, "delayed", job.not_before)
        else:
            self._enter_queue(job)

    def _schedule(self, job, phase, at):
        job.phase, job.due = phase, (at, next(self._serial))

    def _enter_queue(self, job):
        lane = self.lanes[job.lane] if job.lane else []
        if job not in lane:
            lane.append(job)
        job.phase = "ready" if lane[0] is job else "lane"

    def _leave_lane(self, job):
        lane = self.lanes[job.lane]
        if job in lane:
            lane.remove(job)
        if lane and lane[0].phase == "lane":
            lane[0].phase = "ready"
