"""The supervisor's calls to Redis, on a thread of their own so that a silent Redis cannot delay a kill.

The main thread and this one share `Heartbeat` without a lock. Each attribute has one writer, and requests go
through deques.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanework.app import App
from lanework.queues.claims.values import Ending, Outcome
from lanework.queues.registry import heartbeats
from lanework.tasks import registry
from lanework.values.errors import ConfigError, Unavailable
from lanework.workers.attribution import Attribution, outcomes_of
from lanework.workers.logs import log, log_outcome
from lanework.workers.outages import RETRY_SECONDS, OutageLog
from lanework.workers.registration import register
from lanework.workers.settings import WorkerSettings
from lanework.workers.shared_state import Slot
from lanework.workers.supervisor.child_handle import ChildHandle
from lanework.workers.supervisor.coordination import patience

_BUSY_BEAT_SECONDS = 1.0
_BURST_CHECK_SECONDS = 0.1
_LONGEST_SLEEP = 0.5


@dataclass(frozen=True)
class Recovery:
    """Jobs that the supervisor acknowledges for a child that is stuck or dead."""

    consumer: str
    requeued: Sequence[Slot] = ()
    attributions: Sequence[Attribution] = ()
    death: str | None = None
    """How the consumer's process ended, if it has."""
    frees_locks: bool = False


class Heartbeat:
    def __init__(
        self, app: App, settings: WorkerSettings, name: str, on_no_leader: Callable[[], None]
    ) -> None:
        self.children: tuple[ChildHandle, ...] = ()
        self.canceling: frozenset[str] = frozenset()
        self.queues = list(settings.queues or app.queue_names())
        self.registered = self.is_connected = self.out_of_work = False
        self.fatal: ConfigError | None = None
        self._app, self._settings, self._name, self._on_no_leader = app, settings, name, on_no_leader
        size = heartbeats.ProcessSize(settings.threads, settings.async_jobs, settings.max_memory)
        self._registration = register(
            app, name, use_loop=settings.use_loop, rescue=settings.rescue, size=size
        )
        self._health: heartbeats.Health = "starting"
        self._unreported_for = 0.0
        self._stuck_jobs: deque[Slot] = deque()
        self._last_error = ""
        self._recoveries: deque[Recovery] = deque()
        self._unrecovered: list[Recovery] = []
        self._has_shards_down = False
        self._wakeup = threading.Event()
        self._stopping = self._leaving = False
        self._beat_now = True
        self._beaten_at = 0.0
        self._routes = 0

    def beat_now(self) -> None:
        self._beat_now = True
        self._wakeup.set()

    def recover(self, recovery: Recovery) -> None:
        self._recoveries.append(recovery)
        self._wakeup.set()

    def mark_stopping(self, slot: Slot) -> None:
        self._stuck_jobs.append(slot)
        self._wakeup.set()

    def report(self, health: heartbeats.Health) -> None:
        """The supervisor's main thread calls this all the time, and so shows that it is not stuck itself."""
        self._unreported_for = 0
        if health != self._health:
            self._health = health
            self.beat_now()

    def record_stopping(self) -> None:
        self._stopping = True
        self.beat_now()

    def leave(self) -> None:
        self._leaving = True
        self._wakeup.set()

    def run(self) -> None:
        outage, period = OutageLog(), self._app.lease / 6
        while True:
            self._wakeup.clear()
            leaving = self._leaving
            try:
                self._work(period)
                self.is_connected, self._last_error = True, ""
                if leaving and not self._unrecovered:
                    self._app.store.heartbeats.sign_off(self._name)
                    return
                outage.up()
            except Unavailable as error:
                outage.down(error)
                self._beat_now, self.is_connected = True, False
                time.sleep(RETRY_SECONDS)
            except ConfigError as error:
                self.fatal = error
                return
            except Exception as error:
                if repr(error) != self._last_error:
                    self._last_error = repr(error)
                    log.exception("A call to Redis failed, and will be tried again.")
                time.sleep(RETRY_SECONDS)
            else:
                pause = _BURST_CHECK_SECONDS if self._settings.burst else min(period / 2, _LONGEST_SLEEP)
                # Not by the clock, which also runs while the whole process is suspended.
                if not self._wakeup.wait(pause):
                    self._unreported_for += pause

    def _work(self, period: float) -> None:
        busy = any(child.shared.is_busy() for child in self.children)
        period = min(period, _BUSY_BEAT_SECONDS) if busy else period
        if self._beat_now or time.monotonic() >= self._beaten_at + period:
            self._beat_now = False
            self._beat(busy)
        while self._stuck_jobs:
            self._app.store.steps.mark_stopping(*self._stuck_jobs.popleft().run)
        while self._recoveries:
            self._unrecovered += self._by_shard(self._recoveries[0])
            self._recoveries.popleft()
        self._unrecovered = [each for each in self._unrecovered if not self._try_to_recover(each)]
        if self._settings.burst and not self._stopping:
            self._find_queues()
            self.out_of_work = not any(state.has_work for state in self._app.store.queues.states(self.queues))

    def _beat(self, busy: bool) -> None:
        if not self.registered:
            self._find_queues()
        # With the main thread stuck, nobody would stop a job. So the children's leases are left to end.
        is_stuck = self._unreported_for > patience(self._app.lease)
        children, sent_at = () if is_stuck else self.children, time.monotonic()
        health = "stuck" if is_stuck else self._health
        leases = heartbeats.Leases(
            consumers=[child.consumer for child in children],
            new=[child.consumer for child in children if not child.shared.lease_until],
            calls=[int(child.shared.answered_calls) for child in children],
            by_shard=[child.shared.shard_leases for child in children],
        )
        status = heartbeats.WorkerStatus(busy, self._stopping, health)
        beat = self._registration.beat(self.queues, leases, status)
        self.registered, self._beaten_at, self.canceling = True, sent_at, beat.canceling
        for child in children:
            if child.queues != self.queues:
                child.shared.queues.write(self.queues)
                child.queues = self.queues
            lease_until = sent_at + self._app.lease * heartbeats.USABLE_LEASE
            if beat.is_by_shard:
                lease_until = child.shared.shard_leases.first_end(time.monotonic()) or lease_until
                if child.shared.shard_leases.has_lost_any():  # Its replacement can serve that shard again.
                    child.shared.draining = True
            if child.consumer in beat.lost or lease_until < 0:
                child.lease_lost = True
            elif not child.has_lease_expired():
                child.shared.lease_until = lease_until
        self._log_shards(beat.shards_down)
        if not beat.is_complete:  # A shard that is back must not wait long for its lease.
            self._beaten_at = min(sent_at, time.monotonic() + _LONGEST_SLEEP - self._app.lease / 6)
        if beat.needs_leader and not self._stopping:
            self._on_no_leader()
        # Waiting for a shard that is down would cost the leases on all the others.
        if beat.routes != self._routes and beat.is_complete:
            self._find_queues()
            self._routes = beat.routes

    def _log_shards(self, down: Sequence[str]) -> None:
        if down and not self._has_shards_down:
            log.warning("These shards do not answer: %s. Going on with the others.", ", ".join(down))
        elif self._has_shards_down and not down:
            log.warning("All shards answer again.")
        self._has_shards_down = bool(down)

    def _find_queues(self) -> None:
        if not self._settings.queues:
            queues = registry.app_queues(self._app)
            if queues != self.queues:
                self.queues = queues
                self.beat_now()

    def _by_shard(self, recovery: Recovery) -> list[Recovery]:
        parts = (
            Recovery(
                name,
                [slot for slot in recovery.requeued if slot.token.startswith(f"{name}-")],
                [each for each in recovery.attributions if each.slot.token.startswith(f"{name}-")],
                recovery.death,
                frees_locks=recovery.death is not None and name == recovery.consumer,
            )
            for name in self._app.store.claims.names_of(recovery.consumer)
        )
        return [part for part in parts if part.requeued or part.attributions or part.death is not None]

    def _try_to_recover(self, recovery: Recovery) -> bool:
        """Returns False if it must be tried again. One shard that is down must not hold up the others."""
        try:
            self._recover(recovery)
        except Unavailable:
            return False
        except ConfigError:
            raise
        except Exception:  # The lease's end frees a dead child's jobs, and the others must go on.
            log.exception("Some jobs could not be queued again yet.")
        return True

    def _recover(self, recovery: Recovery) -> None:
        outcomes = [Outcome(Ending.REQUEUE, slot.job_id, slot.token) for slot in recovery.requeued]
        canceling = self.canceling
        attributed = outcomes_of(self._app, recovery.attributions, recovery.death or "died")
        outcomes += [outcome for _, outcome in attributed]
        if recovery.frees_locks:
            self._app.store.locks.free_all_of(recovery.consumer)
        canceling |= self._app.store.claims.recover(
            recovery.consumer, outcomes, close=recovery.death is not None
        )
        for claim, outcome in attributed:
            log_outcome(claim, outcome, canceled=claim.job_id in canceling)
