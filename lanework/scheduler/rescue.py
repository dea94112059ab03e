"""Restarts dead queues: those with work whose workers vanished without signing off, or are stuck.

One worker of one process serves all of an app's abandoned queues. That includes the empty and paused ones, so
that it need not be restarted when they get work. It is replaced when another queue dies or one gets a worker.
"""

import signal
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lanework.app import App
from lanework.queues.registry.heartbeats import ProcessSize
from lanework.queues.registry.rescues import RescueLease
from lanework.queues.reports.queue_states import QueueState
from lanework.scheduler.maintenance import HEALTH_SECONDS
from lanework.tasks.registry import app_queues
from lanework.values.wording import plural
from lanework.workers.logs import log
from lanework.workers.processes import ManagedProcess, describe_exit
from lanework.workers.settings import WorkerSettings, default_max_memory

MOST_DEATHS = 3
_LEASE_SECONDS = 3 * HEALTH_SECONDS
_SIGN_OFF_SECONDS = 4
_LONGEST_SILENCE = 180.0
_LEASES_MORE_PER_DEATH = 3
_NAMED = 5


@dataclass
class _Rescue:
    process: ManagedProcess
    queues: list[str]
    patience: float
    """How long it may be stuck."""
    looked_at: float
    stuck_for: float = 0.0
    silent_for: float = 0.0
    was_stuck: bool = False
    kill_at: float | None = None
    """Set once it has been told to stop."""


class Rescuer:
    def __init__(self, app: App, settings: WorkerSettings, scheduler: str) -> None:
        self._app, self._settings = app, settings
        self._scheduler = scheduler
        self._rescue: _Rescue | None = None

    @property
    def _lease(self) -> RescueLease:
        return self._app.store.rescues.lease(self._scheduler, _LEASE_SECONDS)

    def check(self) -> None:
        states = self._abandoned()
        if self._rescue:
            self._check_worker(self._rescue, states)
        elif any(state.is_dead for state in states) and self._lease.hold(_names(states)):
            # Another scheduler may have counted a death, or ended its rescue, since the first look.
            states = self._abandoned()
            if any(state.is_dead for state in states):
                self._start(states)

    def has_worker(self) -> bool:
        return self._rescue is not None

    def stop(self) -> None:
        if self._rescue:
            self._rescue.process.send(signal.SIGTERM)
            self._rescue.process.exit_code(self._settings.shutdown_grace + _SIGN_OFF_SECONDS)

    def _abandoned(self) -> list[QueueState]:
        """The queues that a rescue worker should serve, if one runs."""
        app = self._app
        if not (abandoned := app.store.rescues.abandoned_queues()):
            return []
        names = [name for name in app_queues(app) if name in abandoned and app.queue_options(name).rescue]
        return [
            state for state in self._states(names) if not state.workers and state.rescue_deaths < MOST_DEATHS
        ]

    def _states(self, names: Sequence[str]) -> list[QueueState]:
        if not names:
            return []
        with self._app.store.partial_view():
            return self._app.store.queues.states(names)

    def _start(self, states: Sequence[QueueState]) -> None:
        dead, settings, queues = [state for state in states if state.is_dead], self._settings, _names(states)
        log.warning("The workers of %s have vanished or are stuck. Starting a rescue worker.", _listed(dead))
        options = ["--app", settings.app, "--processes", "1", "--burst", "--rescue"]
        options += _size_options(self._app.store.rescues.lost_sizes(queues))
        process = ManagedProcess(
            ["lanework", "worker", *queues, *options],
            environment={
                "LANEWORK_REDIS_URL": self._app.store.client.url,
                "LANEWORK_LOG_LEVEL": settings.log_level or "",
                "LANEWORK_LOG_FORMAT": settings.log_format,
            },
            orphan_signal=signal.SIGTERM,
        )
        # An app that is only slow to start looks stuck, so each new try gets longer.
        patience = max(state.rescue_deaths for state in dead) * _LEASES_MORE_PER_DEATH * self._app.lease
        self._rescue = _Rescue(process, queues, patience, time.monotonic())

    def _check_worker(self, rescue: _Rescue, states: Sequence[QueueState]) -> None:
        served = set(rescue.queues)
        own = [state for state in states if state.name in served]
        if (code := rescue.process.exit_code()) is not None:
            self._record_end(rescue, code, own)
            self._rescue = None
            return
        has_lease = self._lease.hold(_names(states))
        if rescue.kill_at is not None:
            if time.monotonic() >= rescue.kill_at:
                rescue.process.kill()
        elif not has_lease:
            self._ask_to_stop(rescue, "Another scheduler has taken over the rescue")
        elif self._has_regular_worker(served.difference(_names(own))):
            self._ask_to_stop(rescue, "A rescued queue has another worker now")
        elif more := [state for state in states if state.is_dead and state.name not in served]:
            self._ask_to_stop(rescue, f"The scheduler must also rescue {_listed(more)}")
        elif self._is_stuck(rescue):
            rescue.was_stuck = True
            self._ask_to_stop(rescue, "The rescue is stuck")

    def _has_regular_worker(self, queues: set[str]) -> bool:
        return any(state.workers for state in self._states([*queues]))

    def _is_stuck(self, rescue: _Rescue) -> bool:
        """One that hangs before it registers, or is frozen, cannot say so."""
        own = (socket.gethostname(), rescue.process.pid)
        healths = [w.health for w in self._app.store.workers.all() if w.alive and (w.hostname, w.pid) == own]
        # A long gap between two looks was an outage, which is not the worker's fault.
        now = time.monotonic()
        passed, rescue.looked_at = min(now - rescue.looked_at, HEALTH_SECONDS), now
        rescue.stuck_for = rescue.stuck_for + passed if "stuck" in healths else 0
        rescue.silent_for = 0 if healths else rescue.silent_for + passed
        return rescue.stuck_for > rescue.patience or rescue.silent_for > _LONGEST_SILENCE

    def _ask_to_stop(self, rescue: _Rescue, why: str) -> None:
        log.info("%s. Stopping its rescue worker.", why)
        rescue.kill_at = time.monotonic() + self._settings.shutdown_grace + _SIGN_OFF_SECONDS
        rescue.process.send(signal.SIGTERM)

    def _record_end(self, rescue: _Rescue, code: int, states: Sequence[QueueState]) -> None:
        was_asked_to_stop = rescue.kill_at is not None
        if not rescue.was_stuck and (code == 0 or was_asked_to_stop):
            # A queue that still has work keeps its count of deaths for the next worker.
            left = {state.name for state in states if state.is_dead} if was_asked_to_stop else set()
            self._lease.finish([name for name in _names(states) if name not in left])
            log.info("The rescue worker has stopped.")
            return
        # A queue with no work cannot have caused it.
        deaths = {state.name: state.rescue_deaths + 1 for state in states if state.is_dead}
        self._lease.record_deaths(deaths)
        given_up = [state for state in states if deaths.get(state.name, 0) >= MOST_DEATHS]
        log.error(
            "The rescue worker %s.%s",
            "was stuck" if rescue.was_stuck else describe_exit(code),
            f" No more will be started for {_listed(given_up)}: start a worker." if given_up else "",
        )


def _size_options(recorded: Sequence[ProcessSize | None]) -> list[str]:
    """The lowest of each setting. Where none was recorded, the worker takes its usual defaults."""
    default = ProcessSize(WorkerSettings.threads, WorkerSettings.async_jobs, None)
    known, options = [each or default for each in recorded], []
    if any(recorded):
        options += ["--threads", str(min(each.threads for each in known))]
        options += ["--async-jobs", str(min(each.async_jobs for each in known))]
    # It shares the container with the scheduler, so it gets what one of two processes would.
    if sizes := list(filter(None, [default_max_memory(2), *(each.max_memory for each in known)])):
        options += ["--max-memory", str(min(sizes))]
    return options


def _names(states: Sequence[QueueState]) -> list[str]:
    return [state.name for state in states]


def _listed(states: Sequence[QueueState]) -> str:
    more = f" and {len(states) - _NAMED:,} more" if len(states) > _NAMED else ""
    return f"{plural(len(states), 'queue')} {', '.join(_names(states[:_NAMED]))}{more}"
