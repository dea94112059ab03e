"""A worker's main process. It runs no job: it keeps children running, and stops those that must stop."""

import signal
import time
from collections.abc import Callable
from typing import Protocol

from lanework.app import App
from lanework.queues.registry import heartbeats
from lanework.values.errors import ConfigError
from lanework.values.names import plain_name
from lanework.workers.attribution import ExitCause, crash_attributions, unacknowledged_attributions
from lanework.workers.logs import log
from lanework.workers.processes import describe_exit, start_thread
from lanework.workers.settings import WorkerSettings
from lanework.workers.supervisor.child_handle import ChildHandle
from lanework.workers.supervisor.coordination import HealthCheck, Spares, grant_whole_worker
from lanework.workers.supervisor.heartbeat import Heartbeat, Recovery

_BUSY_PAUSE, _IDLE_PAUSE = 0.025, 0.05
_SIGN_OFF_SECONDS = 2.5
_SHORTEST_STOP_GRACE = 1.0
_LONGEST_RESTART_PAUSE = 10.0


class Maintenance(Protocol):
    """The scheduler's work, which one worker does while no scheduler runs."""

    def run(self) -> None: ...

    def stand_for_leader(self) -> None: ...

    def stop(self) -> None: ...


class Supervisor:
    def __init__(
        self, app: App, settings: WorkerSettings, make_maintenance: Callable[[App, str], Maintenance]
    ) -> None:
        for queue in settings.queues:
            plain_name(queue, "The queue's name")
        if not app.tasks:
            raise ConfigError(
                f"The app in {settings.app} has no tasks. Import the modules that define them there."
            )
        self._app, self._settings, self._url = app, settings, app.store.client.url
        self._name = heartbeats.new_name()
        self._maintenance = make_maintenance(app, self._name)
        self._heartbeat = Heartbeat(app, settings, self._name, self._maintenance.stand_for_leader)
        # A draining child is replaced at once, up to this many in all.
        self._most_children = 2 * settings.processes
        self._health, self._spares = HealthCheck(app.lease, self._most_children), Spares()
        self._signaled = self._ever_ready = False
        self._stop_at: float | None = None
        self._failure: ConfigError | None = None
        self._start_at = self._restart_pause = 0.0

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT, or at the end of a burst. Raises ConfigError if it cannot work."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        heartbeat = self._heartbeat
        heartbeat_thread = start_thread("heartbeat", heartbeat.run)
        start_thread("maintenance", self._maintenance.run)
        announced = False
        while self._stop_at is None or heartbeat.children:
            if heartbeat.registered and not announced:
                announced = True
                self._announce()
            if self._stop_at is None and (
                self._signaled or heartbeat.out_of_work or heartbeat.fatal or self._failure
            ):
                self._begin_stopping()
            for child in heartbeat.children:
                self._check_child(child)
            if self._stop_at is None and heartbeat.registered:
                self._start_missing_children()
            grant_whole_worker(heartbeat.children, self._settings.stop_limit)
            has_excuse = not heartbeat.is_connected or self._stop_at is not None
            heartbeat.report(
                "stuck" if self._failure else self._health.of(heartbeat.children, has_excuse=has_excuse)
            )
            time.sleep(
                _BUSY_PAUSE if any(child.shared.is_busy() for child in heartbeat.children) else _IDLE_PAUSE
            )

        self._maintenance.stop()
        heartbeat.leave()
        heartbeat_thread.join(_SIGN_OFF_SECONDS if heartbeat.registered else 0)
        if failure := heartbeat.fatal or self._failure:
            raise failure
        log.info("Worker %s stopped.", self._name)

    def _on_signal(self, *_: object) -> None:
        self._signaled = True

    def _announce(self) -> None:
        settings = self._settings
        has_async = settings.has_jobs_for_loop(self._app)
        log.info(
            "Worker %s serves %s on %s: %d processes of %d threads, %d jobs at once%s.",
            self._name,
            ", ".join(self._heartbeat.queues),
            self._app.store.client.safe_url,
            settings.processes,
            settings.threads,
            settings.processes * settings.threads,
            f" and {settings.processes * settings.async_jobs} async ones" if has_async else "",
        )

    def _begin_stopping(self) -> None:
        if self._heartbeat.registered:
            self._heartbeat.record_stopping()
        self._stop_at = time.monotonic() + self._settings.shutdown_grace
        for child in self._heartbeat.children:
            child.shared.draining, child.shared.stop_at = True, self._stop_at
        if self._signaled:
            log.info("Stopping. Running jobs have %g s to end.", self._settings.shutdown_grace)

    def _start_missing_children(self) -> None:
        wanted = self._settings.processes
        regular = [child for child in self._heartbeat.children if not child.is_spare]
        claiming = sum(not child.shared.draining for child in regular)
        missing = min(wanted - claiming, self._most_children - len(regular))
        needs_spare = self._spares.review(self._heartbeat.children)
        for is_spare in [False] * missing + [True] * needs_spare:
            if time.monotonic() >= self._start_at:
                self._start_child(is_spare)

    def _start_child(self, is_spare: bool) -> None:
        try:
            child = ChildHandle(self._settings, self._url, self._name, self._app.lease, is_spare=is_spare)
        except OSError as error:
            log.error("A process could not be started: %s", error)
            self._pause_starting()
        else:
            self._heartbeat.children += (child,)
            self._heartbeat.beat_now()

    def _pause_starting(self) -> None:
        self._restart_pause = min(self._restart_pause * 2 + 0.5, _LONGEST_RESTART_PAUSE)
        self._start_at = time.monotonic() + self._restart_pause

    def _check_child(self, child: ChildHandle) -> None:
        if (code := child.process.exit_code()) is not None:
            self._reap(child, code)
            return
        if child.shared.ready and not self._ever_ready:
            self._ever_ready = True
        if late := child.late_to_start():
            self._heartbeat.recover(Recovery(child.consumer, requeued=late))
        retiring = sum(bool(each.shared.draining) for each in self._heartbeat.children)
        child.watch(self._heartbeat.canceling, may_retire=retiring < self._settings.processes)
        for slot in child.newly_stuck():
            log.warning("Job %s does not stop, so process %d is retired.", slot.job_id, child.process.pid)
            self._heartbeat.mark_stopping(slot)
        if self._stop_at is not None and not child.is_killed:
            kill_at = self._stop_at + max(_SHORTEST_STOP_GRACE - self._settings.shutdown_stop_grace, 0)
            if time.monotonic() >= kill_at or not child.shared.ready:
                child.kill(ExitCause.SHUTDOWN)

    def _reap(self, child: ChildHandle, code: int) -> None:
        heartbeat, death = self._heartbeat, describe_exit(code)
        heartbeat.children = tuple(each for each in heartbeat.children if each is not child)
        attributions = child.attributions()
        if attributions is None:
            attributions = crash_attributions(child.shared)
            if code or attributions:
                log.warning(
                    "Process %d %s, with %d jobs running.", child.process.pid, death, len(attributions)
                )
        elif child.has_lease_expired():
            log.warning("Process %d could not keep its lease, so its jobs were stopped.", child.process.pid)
        heartbeat.recover(
            Recovery(
                child.consumer,
                attributions=attributions + unacknowledged_attributions(child.shared),
                death=death,
            )
        )

        if child.shared.answered_calls:
            self._restart_pause = 0.0
        elif code > 0 and not self._ever_ready:
            self._failure = ConfigError(
                "The worker's processes fail as they start. Their error is shown above."
            )
        elif not child.shared.draining:
            self._pause_starting()
