"""What a job's handle tells its caller is true."""

from tests.chaos.checker.rules import Rules
from tests.chaos.history import HEAD_START, Answer, Flavour, origin_of


class Cancels(Rules):
    """A job that gets canceled takes a step or enqueues only after it has seen that `cancel()` returned."""

    def __init__(self, setting, verdict, runs):
        super().__init__(setting, verdict)
        self._canceled = setting.canceled

    def on_effect(self, position, step, member, pid, job, *_):
        if position > self._canceled.get(job, position):
            self.flag("cancels that were not true", f"job {job} took a step")

    def on_accepted(self, position, flavour, member, pid, job, *_):
        if flavour == Flavour.FOLLOW_UP and origin_of(job) in self._canceled:
            self.flag("cancels that were not true", f"job {origin_of(job)} enqueued job {job}")

    def on_started(self, position, flavour, member, pid, job, *_):
        if (origin := origin_of(job)) != job and origin in self._canceled:
            self.flag("cancels that were not true", f"job {job} ran, though it came of job {origin}")

    def on_result_returned(self, position, answer, member, pid, job, *_):
        if job in self._canceled and answer in (Answer.RIGHT, Answer.WRONG):
            self.flag("cancels that were not true", f"job {job} finished")

    def conclude(self):
        self.figures["cancels"] = len(self._canceled)


class Results(Rules):
    """A caller's record names the awaited job. A dependent's names itself."""

    def __init__(self, setting, verdict, runs):
        super().__init__(setting, verdict)
        self._called_at = {}

    def on_result_called(self, position, kind, member, pid, job, lane, detail, at):
        self._called_at[job] = at

    def on_result_returned(self, position, answer, member, pid, job, *_):
        called_at = self._called_at.pop(job, None)
        if origin_of(job) in self.setting.canceled or self.setting.is_frozen(pid, position):
            return
        if answer == Answer.RIGHT:
            self.figures["results read"] += 1
        elif answer == Answer.GONE and self._came_late(called_at):
            self.figures["results asked for too late"] += 1
        else:
            self.flag("results lost", f"job {job}: {Answer(answer).name.lower()}")

    def _came_late(self, called_at):
        """If Redis was away as the call began, it may have heard of the job's end before the caller."""
        return called_at is not None and self.setting.redis_was_away(called_at, called_at + HEAD_START)


class Attempts(Rules):
    """`attempts()` may show more runs than wrote anything: a run can end before the job's first line."""

    def __init__(self, setting, verdict, runs):
        super().__init__(setting, verdict)
        self._runs = runs

    def on_attempts_read(self, position, kind, member, pid, job, lane, shown, at):
        began = self._runs.of(job)
        if self.setting.is_frozen(pid, position) or any(map(self.setting.was_rewound, began)):
            return
        self.figures["attempts() read"] += 1
        self.figures["attempts() read after several runs"] += len(began) > 1
        if shown < len(began):
            self.flag("runs not recorded", f"job {job} began {len(began)} runs, and shows {shown}")
