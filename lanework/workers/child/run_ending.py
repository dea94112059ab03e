"""What a run that raised or was interrupted comes to. Its hooks are told the same, ahead of time."""

from time import monotonic

from lanework.queues.claims.values import Ending, Outcome
from lanework.tasks.run import RunEnded
from lanework.values.exception_groups import leaves
from lanework.workers import retry_policy
from lanework.workers.child.run_state import Interruption
from lanework.workers.child.run_waits import RunWaits
from lanework.workers.failures import describe
from lanework.workers.logs.kept_lines import KeptLines
from lanework.workers.logs.outcomes import NO_REPORT, ErrorReport
from lanework.workers.logs.sentry import JobScope


class RunEnding(RunWaits):
    outcome: Outcome
    began = 0.0
    error: BaseException | None = None
    """What ended the run, until `make_report` lets go of its frames."""
    report = NO_REPORT
    ended_in_time = False
    """The function ended before any interrupt, so one that reaches its hooks does not change the outcome."""
    left_work = True
    """Whether work that it had spawned was still going on then."""
    _foreseen: tuple[BaseException, Outcome] | None = None
    """What `is_fatal` last went by. Near `max_age`, the clock and the backoff's jitter would change it."""
    _scope: JobScope | None = None
    _kept_lines: KeptLines | None = None

    def has_timed_out(self) -> bool:
        return self.interrupted is Interruption.TIMEOUT and not self.ended_in_time

    def is_fatal(self, error: BaseException) -> bool:
        shared = self.context.shared
        if Interruption.CANCEL in (self.interrupted, self.pending) or shared.is_canceled(self.slot):
            return False
        if shared.signaled and self.work and self.work.used_processes and not self.interrupted:
            return False  # The run will count as cut off by the shutdown.
        self._foreseen = error, (outcome := self._outcome_of(error))
        return outcome.ending is Ending.DEAD

    def make_report(self) -> None:
        if (error := self.error) is not None:
            self.report = ErrorReport.of(error, self.outcome, self._scope, self.has_timed_out())
            self.error = self._scope = None

    def stopped(self, where: str = "") -> Outcome:
        """The outcome of a run that was interrupted."""
        claim, elapsed, why = self.claim, monotonic() - self.began, self.interrupted or Interruption.CANCEL
        if why is Interruption.TIMEOUT:
            return retry_policy.after_timeout(claim, self.policy, elapsed, where, killed=False)
        return retry_policy.requeued(claim, why.value, elapsed)

    def _with_log(self, outcome: Outcome) -> Outcome:
        if (
            self._kept_lines
            and outcome.ending in (Ending.RETRY, Ending.DEAD)
            and (log := self._kept_lines.text())
        ):
            return outcome._replace(details={**(outcome.details or {}), "log": log})
        return outcome

    def _function_ended(self) -> None:
        self.left_work = bool(self.work and (self.work.unfinished_calls() or self.work.live_processes()))
        self.ended_in_time = not self.interrupted

    def _outcome_of(self, error: BaseException) -> Outcome:
        claim, elapsed = self.claim, monotonic() - self.began
        if self.interrupted and not self.ended_in_time:
            outcome = self.stopped(describe(error).traceback if self.has_timed_out() else "")
        elif self.waits:  # The next run meets whatever else this one did on its way out.
            outcome = retry_policy.waiting(claim, self.waits, self.wait_reason, elapsed)
        elif any(isinstance(each, RunEnded) for each in leaves(error)):  # A TaskGroup wraps a checkpoint.
            outcome = retry_policy.checkpointed(claim, elapsed)
        else:
            url = self.context.app.store.client.safe_url
            outcome = retry_policy.after_error(claim, self.policy, error, elapsed, url)
        asked, foreseen = self._foreseen or (None, outcome)
        is_changed = {foreseen.ending, outcome.ending} == {Ending.RETRY, Ending.DEAD}
        return foreseen if asked is error and is_changed else outcome
