"""Judges a history. It knows nothing of Redis or of Lanework's code; docs/faults.md gives its rules."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos import history as plan
from tests.chaos.history import Death, Event, Flavour, Harm, Step, failures_planned

VIOLATIONS = (
    "lost",
    "out of order",
    "overlapping",
    "doubled step effects",
    "steps repeated blindly",
    "steps skipped",
    "limits exceeded",
    "unexplained repeats",
    "attempts lost",
    "unexplained dead letters",
    "second jobs for one key",
    "run though refused",
    "run early",
)
_WAKING_SECONDS = 2.0  # A process that has lost its lease must have stopped this long after its thaw.
_STARTING_SECONDS = 0.5  # It can be frozen between its last look at the lease and a job's first line.
_LINGERING_SECONDS = 6.0  # A connection stays silent until it times out, and a shutdown takes its grace.
_REWOUND_SECONDS = 1.0


@dataclass
class Verdict:
    figures: Counter = field(default_factory=Counter)
    violations: dict = field(default_factory=lambda: defaultdict(list))


class Run(NamedTuple):
    job: int
    pid: int
    member: int
    began: float
    attempt: int


class Setting:
    """What needs hindsight: the faults, and when each process was last heard of."""

    def __init__(self, records):
        self.last_word, self.last_start, self.harms, self.frozen_from = {}, {}, [], {}
        heard_at, started_at, began, stopped, freezes = {}, {}, {}, {}, []
        started, revived = int(Event.STARTED), int(Event.REVIVED)
        for position, (event, kind, member, pid, job, _, _, at) in enumerate(records):
            if event < started:
                continue
            if event < revived:
                self.last_word[pid], heard_at[pid] = position, at
                if event == started:
                    self.last_start[pid], started_at[pid] = position, at
            elif event == Event.HARM_BEGAN:
                began[job] = at
            elif event == Event.HARM_ENDED:
                self.harms.append((kind, member, began.pop(job), at))
            elif event == Event.FROZEN:
                stopped[pid] = position
            elif event == Event.THAWED:
                freezes.append((pid, stopped.pop(pid), at))
        for pid, position, thawed_at in freezes:
            took_new_work = started_at.get(pid, 0) > thawed_at + _STARTING_SECONDS
            if not took_new_work and heard_at.get(pid, 0) < thawed_at + _WAKING_SECONDS:
                self.frozen_from.setdefault(pid, position)

    def is_frozen(self, pid, position):
        """Whether this is, or comes after, a freeze that the process did not survive."""
        return position > self.frozen_from.get(pid, math.inf)

    def still_runs(self, run, position):
        return self.last_word[run.pid] > position and not self.is_frozen(run.pid, position)

    def was_rewound(self, run):
        """A failover can lose the last writes, and with them the record of this run."""
        return any(
            kind == Harm.FAILOVER and abs(run.began - began) < _REWOUND_SECONDS
            for kind, _, began, _ in self.harms
        )

    def explains(self, run, position, at):
        """A repeat needs both: a fault that reached the earlier run's worker, and the end of that process."""
        has_ended = self.last_start[run.pid] < position or self.is_frozen(run.pid, position)
        return has_ended and any(
            member in (0, run.member) and began < at and run.began < ended + _LINGERING_SECONDS
            for _, member, began, ended in self.harms
        )


class Checker:
    def __init__(self, setting):
        self.verdict, self._setting = Verdict(), setting
        self._offers, self._accepted, self._succeeded = Counter(), set(), set()
        self._ids, self._runs, self._failed = {}, {}, set()
        self._not_before, self._members, self._with_steps = {}, defaultdict(list), set()
        self._open, self._revived, self._repeated = {}, set(), set()
        self._in_lane, self._left_lane, self._highest, self._overtaken = {}, set(), {}, {}
        self._limited, self._rated = set(), deque()
        self._effects, self._returned, self._callback_of = {}, set(), {}

    def read(self, records):
        handlers = {int(event): getattr(self, f"_on_{event.name.lower()}", None) for event in Event}
        for position, record in enumerate(records):
            if handler := handlers[record[0]]:
                handler(position, *record[1:])
        self._conclude()
        return self.verdict

    def _flag(self, violation, example):
        self.verdict.violations[violation].append(example)

    def _on_offered(self, position, flavour, member, pid, job, lane, callback, at):
        self._offers[job] += 1
        if flavour == Flavour.DELAYED:
            self._not_before[job] = at + plan.DELAY - 0.002  # Redis counts whole milliseconds.
        if callback:
            self._members[callback].append(job)
            self._callback_of[job] = callback

    def _on_refused(self, position, flavour, member, pid, job, lane, detail, at):
        self._offers[job] -= 1

    def _on_accepted(self, position, flavour, member, pid, job, lane, job_id, at):
        self._accepted.add(job)
        if job_id:
            self._identify(job, job_id)

    def _identify(self, job, job_id):
        if self._ids.setdefault(job, job_id) != job_id:
            self._flag("second jobs for one key", f"job {job}")

    def _on_started(self, position, flavour, member, pid, job, lane, detail, at):
        setting, figures = self._setting, self.verdict.figures
        run, earlier = Run(job, pid, member, at, detail >> 32), self._runs.get(job)
        figures["runs"] += 1
        self._identify(job, detail & 0xFFFFFFFF)
        if run.attempt > failures_planned(flavour, job) + 1:
            self._flag("attempts lost", f"job {job} reached attempt {run.attempt}")
        if at < self._not_before.get(job, 0):
            self._flag("run early", f"job {job} started before its delay was over")
        if flavour in (Flavour.STEPS, Flavour.ASYNC_STEPS):
            self._with_steps.add(job)
        if setting.is_frozen(pid, position):
            figures["frozen runs"] += 1
            figures["repeated runs"] += earlier is not None
            self._runs.setdefault(job, run)
            self._repeated.add(job)
            return
        self._runs[job] = run
        if earlier and setting.was_rewound(earlier):
            figures["repeated runs"] += 1
            self._repeated.add(job)
            return
        if earlier:
            self._check_repeat(run, earlier, position)
        if lane:
            self._check_lane(run, lane, position)
        if flavour == Flavour.CALLBACK:
            self._check_callback(job)
        if self._callback_of.get(job) in self._runs:
            self._flag("run early", f"job {job} started after its batch's callback")
        if flavour == Flavour.LIMITED:
            self._check_concurrency(run, position)
        if flavour == Flavour.RATED:
            self._check_rate(run)
        self._open[job] = run

    def _check_repeat(self, run, earlier, position):
        job = run.job
        if job in self._open and self._setting.still_runs(self._open[job], position):
            self._flag("overlapping", f"job {job} started while it was running")
        if job in self._revived or (job in self._failed and run.attempt > earlier.attempt):
            self.verdict.figures["planned retries"] += 1
        else:
            self.verdict.figures["repeated runs"] += 1
            self._repeated.add(job)
            if not self._setting.explains(earlier, position, run.began):
                self._flag("unexplained repeats", f"{earlier} and then {run}")
        self._failed.discard(job)
        self._revived.discard(job)

    def _check_lane(self, run, lane, position):
        job, before = run.job, self._in_lane.get(lane)
        if before == job:
            return
        if before in self._open and self._setting.still_runs(self._open[before], position):
            self._flag("overlapping", f"job {job} started beside job {before} in lane {lane}")
        elif before and before not in self._succeeded:
            self._flag("out of order", f"job {job} started before job {before} was done in lane {lane}")
        if job in self._left_lane:
            self._flag("out of order", f"job {job} ran again after job {before} in lane {lane}")
        self._left_lane.add(before)
        self._in_lane[lane] = job
        if job > self._highest.get(lane, 0):
            self._highest[lane] = job
        elif job not in self._not_before and job not in self._left_lane:
            self._overtaken[job] = self._highest[lane]

    def _check_callback(self, callback):
        begun = (job for job in self._members[callback] if job in self._accepted or job in self._runs)
        if not self._succeeded.issuperset(begun):
            self._flag("run early", f"callback {callback} started before its batch was done")

    def _check_concurrency(self, run, position):
        self._limited = {run} | {
            other
            for other in self._limited
            if self._open.get(other.job) is other and self._setting.still_runs(other, position)
        }
        if len(self._limited) > plan.CONCURRENCY:
            self._flag("limits exceeded", f"{len(self._limited)} at once with job {run.job}")

    def _check_rate(self, run):
        """A fault can hold up a start that was granted earlier, but only as many as there are slots."""
        self._rated.append(run.began)
        while self._rated[0] <= run.began - 1:
            self._rated.popleft()
        if len(self._rated) > plan.RATE + plan.RATED_CONCURRENCY:
            self._flag("limits exceeded", f"{len(self._rated)} starts in the second before job {run.job}")

    def _on_succeeded(self, position, flavour, member, pid, job, *_):
        self._succeeded.add(job)
        self._on_interrupted(position, flavour, member, pid, job)

    def _on_failed(self, position, flavour, member, pid, job, *_):
        self._failed.add(job)
        self._on_interrupted(position, flavour, member, pid, job)

    def _on_interrupted(self, position, flavour, member, pid, job, *_):
        if (run := self._open.get(job)) and run.pid == pid:
            del self._open[job]

    def _on_frozen(self, position, kind, member, pid, *_):
        if self._setting.frozen_from.get(pid) == position:
            self.verdict.figures["frozen runs"] += sum(run.pid == pid for run in self._open.values())

    def _on_step_returned(self, position, step, member, pid, job, *_):
        self._returned.add((job, step))

    def _on_effect(self, position, step, member, pid, job, *_):
        self.verdict.figures["step effects"] += 1
        is_frozen = self._setting.is_frozen(pid, position)
        if (job, step) not in self._effects:
            self._effects[job, step] = is_frozen
        elif step == Step.UNREPEATABLE and (is_frozen or self._effects[job, step]):
            self.verdict.figures["effects doubled by frozen runs"] += 1
        else:
            self._flag("doubled step effects", f"{Step(step).name} of job {job}")

    def _on_absorbed(self, position, step, member, pid, job, *_):
        self.verdict.figures["calls absorbed"] += 1
        is_excused = self._setting.is_frozen(pid, position) or self._effects.get((job, step))
        is_needless = step == Step.LOOKED_UP or (job, step) in self._returned
        if is_needless and not is_excused and not self._setting.was_rewound(self._runs[job]):
            self._flag("steps repeated blindly", f"{Step(step).name} of job {job}")

    def _on_revived(self, position, death, member, pid, job, *_):
        self.verdict.figures[f"dead letters: {Death(death).name.lower().replace('_', ' ')}"] += 1
        self._revived.add(job)
        if death == Death.OTHER or (death == Death.UNKNOWN_OUTCOME and job not in self._repeated):
            self._flag("unexplained dead letters", f"job {job}")

    def _conclude(self):
        figures, ran = self.verdict.figures, self._runs.keys()
        # A job whose enqueue had no clear answer may run or not. Once it has begun, it must finish.
        for job in sorted((self._accepted | ran) - self._succeeded):
            self._flag("lost", f"job {job}")
        for job, later in self._overtaken.items():
            if job in self._accepted:  # An unanswered call can reach Redis after the next one.
                self._flag("out of order", f"job {later} ran before job {job}")
        for job in ran - self._accepted:
            if self._offers[job] <= 0:
                self._flag("run though refused", f"job {job}")
        for job in self._with_steps & self._succeeded:
            if any((job, step) not in self._effects for step in Step):
                self._flag("steps skipped", f"job {job}")
        figures["jobs accepted"] = len(self._accepted)
        figures["jobs done"] = len(self._succeeded)
        figures["jobs done though their enqueue had no answer"] = len(self._succeeded - self._accepted)
        figures["batches"] = len(self._members.keys() & self._succeeded)


def check(records):
    """`records()` gives the history from its start."""
    return Checker(Setting(records())).read(records())
