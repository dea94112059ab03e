"""What needs hindsight: the faults, the cancels, and when each process was last heard of."""

import math
from collections import defaultdict

from tests.chaos.history import BY_JOBS, Event, Harm

_WAKING_SECONDS = 2.0  # A process that has lost its lease must have stopped this long after its thaw.
_STARTING_SECONDS = 0.5  # It can be frozen between its last look at the lease and a job's first line.
_REWOUND_SECONDS = 1.0
# How long after its end a fault can still cut a run short. A connection stays silent until it times out,
# and a shutdown takes its grace.
_LINGERING_SECONDS = {Harm.SIGNAL: 6.0, Harm.OUTAGE: 6.0, Harm.FAILOVER: 6.0, Harm.KILLED_BY_JOB: 1.0}


class Setting:
    def __init__(self, records):
        self.last_start, self.frozen_from, self._crashed, self._parents = {}, {}, set(), {}
        self.canceled, self.perhaps_canceled = {}, set()
        self._last_word, self._harms = {}, defaultdict(list)
        heard_at, started_at, began, stopped, freezes, called_at, declined = {}, {}, {}, {}, [], {}, {}
        started, crashed = int(Event.STARTED), int(Event.CRASHED)
        for position, (event, kind, member, pid, job, _, detail, at) in enumerate(records):
            if event < started:
                continue
            if event in BY_JOBS:
                self._last_word[pid], heard_at[pid] = position, at
                if event in (started, Event.INDEX_BEGAN, Event.ITEM_LOADED, Event.ORDER_RAN, Event.TICKED):
                    self.last_start[pid], started_at[pid] = position, at
                elif event == crashed:
                    self._crashed.add(pid)
            elif event == Event.LOADED:
                self._parents[pid] = detail
            elif event == Event.HARM_BEGAN:
                began[job] = at
            elif event == Event.HARM_ENDED:
                self._harms[kind].append((member, began.pop(job), at))
            elif event == Event.FROZEN:
                stopped[pid] = position
            elif event == Event.THAWED:
                freezes.append((pid, stopped.pop(pid), at))
            elif event == Event.CANCEL_CALLED:
                called_at[job] = at
            elif event == Event.CANCEL_RETURNED and kind:
                self.canceled[job] = position
            elif event == Event.CANCEL_RETURNED:
                declined[job] = at
        for pid, position, thawed_at in freezes:
            took_new_work = started_at.get(pid, 0) > thawed_at + _STARTING_SECONDS
            if not took_new_work and heard_at.get(pid, 0) < thawed_at + _WAKING_SECONDS:
                self.frozen_from.setdefault(pid, position)
        # A call that an outage left unanswered may be what ended the job.
        self.perhaps_canceled = {
            job for job, at in declined.items() if self.redis_was_away(called_at[job], at)
        }

    def may_be_canceled(self, job):
        return job in self.canceled or job in self.perhaps_canceled

    def is_frozen(self, pid, position):
        """Whether this is, or comes after, a freeze that the process did not survive."""
        return position > self.frozen_from.get(pid, math.inf)

    def still_runs(self, run, position):
        return self._last_word[run.pid] > position and not self.is_frozen(run.pid, position)

    def was_rewound(self, run):
        """A failover can lose the last writes, and with them the record of this run."""
        return any(abs(run.began - began) < _REWOUND_SECONDS for _, began, _ in self._harms[Harm.FAILOVER])

    def redis_was_away(self, since, until):
        return self._happened(Harm.OUTAGE, 0, since, until)

    def clock_stepped(self, since, until):
        return self._happened(Harm.CLOCK_STEP, 0, since, until)

    def anyone_was_signaled(self, since, until):
        return any(began < until and since < ended for _, began, ended in self._harms[Harm.SIGNAL])

    def struck(self, run, until, kinds=tuple(_LINGERING_SECONDS)):
        """Whether a fault reached the run's worker between its start and `until`."""
        return any(
            self._happened(kind, run.member, run.began - _LINGERING_SECONDS[kind], until) for kind in kinds
        )

    def met_crash(self, run):
        """Whether a job killed the run's process, or the one that had started that to isolate the run."""
        return not self._crashed.isdisjoint((run.pid, self._parents.get(run.pid)))

    def explains(self, run, position, at):
        """A repeat needs both the end of the earlier run's process, and a crash or a fault to end it.

        A job that hangs, times out or is canceled is no such cause.
        """
        has_ended = self.last_start[run.pid] < position or self.is_frozen(run.pid, position)
        return has_ended and (self.met_crash(run) or self.struck(run, at))

    def _happened(self, kind, member, since, until):
        return any(
            target in (0, member) and began < until and since < ended
            for target, began, ended in self._harms[kind]
        )
