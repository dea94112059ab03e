"""Each tick of a schedule gives one job, and those in a lane run in the order of their ticks."""

from tests.chaos.checker.rules import Rules, Run


class Ticks(Rules):
    """Schedule 0 has no lane."""

    def __init__(self, setting, verdict):
        super().__init__(setting, verdict)
        self._first_runs, self._latest = {}, {}

    def on_ticked(self, position, kind, member, pid, tick, schedule, job_id, at):
        if self.setting.is_frozen(pid, position):
            return
        first, its_id = self._first_runs.setdefault((schedule, tick), (Run(tick, pid, member, at, 1), job_id))
        if its_id != job_id and not self.setting.was_rewound(first):
            self.flag("ticks doubled", f"tick {tick} of schedule {schedule}")
        latest = self._latest.get(schedule, first)
        if schedule and tick < latest.job and not self.setting.was_rewound(latest):
            self.flag("out of order", f"tick {tick} of schedule {schedule} ran after tick {latest.job}")
        self._latest[schedule] = Run(tick, pid, member, at, 1)

    def conclude(self):
        self.figures["ticks"] = len(self._first_runs)
