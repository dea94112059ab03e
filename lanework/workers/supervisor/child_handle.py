"""One child as its supervisor sees it: whether it works, and when to requeue its jobs or kill it."""

import os
import time

from lanework.queues.claims.values import MOST_CLAIMS
from lanework.queues.registry import heartbeats
from lanework.workers.attribution import Attribution, ExitCause, attribute_all
from lanework.workers.child_config import ChildConfig
from lanework.workers.logs import log
from lanework.workers.processes import START_LIMIT, ManagedProcess
from lanework.workers.settings import WorkerSettings
from lanework.workers.shared_state import RUNNING, WAITING, SharedState, Slot
from lanework.workers.stuck_jobs import StuckJobs

_EXIT_SECONDS = 3.0
_REQUEUE_MARGIN = 0.01
_CATCH_UP_SECONDS = 1.0  # A process that was held up by a job needs a moment to answer again.


class ChildHandle:
    def __init__(
        self, settings: WorkerSettings, url: str, worker: str, lease: float, *, is_spare: bool
    ) -> None:
        self.consumer = heartbeats.new_consumer()
        self.is_spare = is_spare
        self.shared = shared = SharedState.create(settings.threads + settings.async_jobs + MOST_CLAIMS)
        self.lease_lost = False
        self.queues: list[str] = []
        now = time.monotonic()
        config = ChildConfig(
            settings, url, worker, self.consumer, os.getpid(), shared.descriptor, shared.slots, now
        )
        try:
            self.process = ManagedProcess(
                ["lanework.workers.child"], environment=config.environment(), descriptors=(shared.descriptor,)
            )
        finally:
            shared.close()
        self._lease = lease
        self._ready_by = now + START_LIMIT
        self._excused_at = now
        self._stuck_jobs = StuckJobs(shared, settings.stop_limit)
        self._requeued: set[Slot] = set()
        self._stuck: set[tuple[str, str]] = set()
        self._attributions: list[Attribution] | None = None
        self._cause: ExitCause | None = None

    @property
    def is_killed(self) -> bool:
        return self._cause is not None

    def takes_jobs(self) -> bool:
        return bool(self.shared.answered_calls) and not (self.is_killed or self.shared.draining)

    def is_finishing_jobs(self) -> bool:
        return bool(self.shared.draining) and not self.is_killed and self.shared.is_busy()

    def late_to_start(self) -> list[Slot]:
        """Claims that the child will no longer start, each reported once."""
        now = time.monotonic() - _REQUEUE_MARGIN
        late = {slot for slot in self.shared.slots_in(WAITING) if slot.start_by < now}
        fresh, self._requeued = late - self._requeued, late
        return sorted(fresh, key=lambda slot: slot.job_id, reverse=True)

    def newly_stuck(self) -> list[Slot]:
        """Jobs that do not stop, each reported once."""
        fresh = [slot for slot in self._stuck_jobs.stuck if slot.run not in self._stuck]
        self._stuck = {slot.run for slot in self._stuck_jobs.stuck}
        return fresh

    def watch(self, canceling: frozenset[str], *, may_retire: bool) -> None:
        shared, now = self.shared, time.monotonic()
        if self.is_killed:
            return
        # A child that has drained may be kept from exiting by a thread of the app's.
        patience = _EXIT_SECONDS if shared.draining and not shared.is_busy() else self._lease
        is_silent = now - shared.alive_at > patience if shared.ready else now > self._ready_by
        is_silent = is_silent or any(now - slot.start_by > self._lease for slot in self._requeued)
        if not is_silent or shared.has_any(*RUNNING):
            self._excused_at = now
        if self.has_lease_expired():
            self.kill(ExitCause.LEASE)
        elif now - self._excused_at > _CATCH_UP_SECONDS:
            log.warning("Process %d does not answer, and is killed.", self.process.pid)
            self.kill(ExitCause.LEASE)
        elif (attributions := self._stuck_jobs.look(canceling, may_retire=may_retire)) is not None:
            self._attributions = attributions
            self.kill(ExitCause.NEIGHBOUR)

    def kill(self, cause: ExitCause) -> None:
        self._cause = cause
        self.process.kill()

    def attributions(self) -> list[Attribution] | None:
        """For a child that has died. None if that was neither ordered nor due to its lease."""
        cause = self._cause or (ExitCause.LEASE if self.has_lease_expired() else None)
        if cause is None:
            return None
        # A job may have ended between the decision and the kill.
        running = {attribution.slot.run: attribution for attribution in attribute_all(self.shared, cause)}
        decided = {attribution.slot.run: attribution for attribution in self._attributions or ()}
        return [decided.get(run, attribution) for run, attribution in running.items()]

    def has_lease_expired(self) -> bool:
        return self.lease_lost or 0 < self.shared.lease_until < time.monotonic()
