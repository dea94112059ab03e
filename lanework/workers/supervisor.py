"""A worker's main process. It runs no job: it keeps children running, and stops those that must stop."""

import signal
import time

from lanework.app import App
from lanework.queues import crew
from lanework.tasks.errors import ConfigError
from lanework.tasks.names import plain_name
from lanework.workers import alerts, cron
from lanework.workers.blame import Blame, crash_charges, unsettled_charges
from lanework.workers.chores import Chores
from lanework.workers.coordination import HealthCheck, Spares, share_out_worker
from lanework.workers.logs import log
from lanework.workers.processes import describe_exit, start_thread
from lanework.workers.pulse import Pulse, Release
from lanework.workers.settings import WorkerSettings
from lanework.workers.ward import Ward

_BUSY_TICK, _IDLE_TICK = 0.025, 0.05
_SIGN_OFF_SECONDS = 2.5
_SHORTEST_STOP_GRACE = 1.0
_LONGEST_RESTART_PAUSE = 10.0


class Supervisor:
    def __init__(self, app: App, settings: WorkerSettings) -> None:
        for queue in settings.queues:
            plain_name(queue, "The queue's name")
        if not app.tasks:
            raise ConfigError(
                f"The app in {settings.app} has no tasks. Import the modules that define them there."
            )
        self._app, self._settings, self._url = app, settings, app.link.url
        self._name = crew.new_name()
        self._chores = Chores(
            app, self._name, "worker", [*cron.duties(app, "worker"), *alerts.duties(app, "worker")]
        )
        self._pulse = Pulse(app, settings, self._name, self._chores)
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
        pulse = self._pulse
        pulse_thread = start_thread("pulse", pulse.run)
        start_thread("chores", self._chores.run)
        announced = False
        while self._stop_at is None or pulse.wards:
            if pulse.registered and not announced:
                announced = True
                self._announce()
            if self._stop_at is None and (
                self._signaled or pulse.out_of_work or pulse.fatal or self._failure
            ):
                self._begin_stopping()
            for ward in pulse.wards:
                self._tend(ward)
            if self._stop_at is None and pulse.registered:
                self._fill()
            share_out_worker(pulse.wards, self._settings.stop_limit)
            has_excuse = not pulse.is_in_touch or self._stop_at is not None
            pulse.report("stuck" if self._failure else self._health.of(pulse.wards, has_excuse=has_excuse))
            time.sleep(_BUSY_TICK if any(ward.board.is_busy() for ward in pulse.wards) else _IDLE_TICK)

        self._chores.stop()
        pulse.leave()
        pulse_thread.join(_SIGN_OFF_SECONDS if pulse.registered else 0)
        if failure := pulse.fatal or self._failure:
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
            ", ".join(self._pulse.queues),
            self._app.link.safe_url,
            settings.processes,
            settings.threads,
            settings.processes * settings.threads,
            f" and {settings.processes * settings.async_jobs} async ones" if has_async else "",
        )

    def _begin_stopping(self) -> None:
        if self._pulse.registered:
            self._pulse.record_stopping()
        self._stop_at = time.monotonic() + self._settings.shutdown_grace
        for ward in self._pulse.wards:
            ward.board.draining, ward.board.stop_at = True, self._stop_at
        if self._signaled:
            log.info("Stopping. Running jobs have %g s to end.", self._settings.shutdown_grace)

    def _fill(self) -> None:
        wanted, regular = self._settings.processes, [ward for ward in self._pulse.wards if not ward.is_spare]
        claiming = sum(not ward.board.draining for ward in regular)
        missing = min(wanted - claiming, self._most_children - len(regular))
        needs_spare = self._spares.tend(self._pulse.wards)
        for is_spare in [False] * missing + [True] * needs_spare:
            if time.monotonic() >= self._start_at:
                self._start_child(is_spare)

    def _start_child(self, is_spare: bool) -> None:
        try:
            ward = Ward(self._settings, self._url, self._name, self._app.lease, is_spare=is_spare)
        except OSError as error:
            log.error("A process could not be started: %s", error)
            self._pause_starting()
        else:
            self._pulse.wards += (ward,)
            self._pulse.beat_now()

    def _pause_starting(self) -> None:
        self._restart_pause = min(self._restart_pause * 2 + 0.5, _LONGEST_RESTART_PAUSE)
        self._start_at = time.monotonic() + self._restart_pause

    def _tend(self, ward: Ward) -> None:
        if (code := ward.process.exit_code()) is not None:
            self._bury(ward, code)
            return
        if ward.board.ready and not self._ever_ready:
            self._ever_ready = True
        if late := ward.late_to_start():
            self._pulse.release(Release(ward.holder, handed_back=late))
        retiring = sum(bool(each.board.draining) for each in self._pulse.wards)
        ward.watch(self._pulse.canceling, may_retire=retiring < self._settings.processes)
        for cell in ward.newly_stuck():
            log.warning("Job %s does not stop, so process %d is retired.", cell.job_id, ward.process.pid)
            self._pulse.mark_stopping(cell)
        if self._stop_at is not None and not ward.is_killed:
            kill_at = self._stop_at + max(_SHORTEST_STOP_GRACE - self._settings.shutdown_stop_grace, 0)
            if time.monotonic() >= kill_at or not ward.board.ready:
                ward.kill(Blame.SHUTDOWN)

    def _bury(self, ward: Ward, code: int) -> None:
        pulse, death = self._pulse, describe_exit(code)
        pulse.wards = tuple(each for each in pulse.wards if each is not ward)
        charges = ward.charges()
        if charges is None:
            charges = crash_charges(ward.board)
            if code or charges:
                log.warning("Process %d %s, with %d jobs running.", ward.process.pid, death, len(charges))
        elif ward.has_lapsed():
            log.warning("Process %d could not keep its lease, so its jobs were stopped.", ward.process.pid)
        pulse.release(Release(ward.holder, charges=charges + unsettled_charges(ward.board), death=death))

        if ward.board.answered_calls:
            self._restart_pause = 0.0
        elif code > 0 and not self._ever_ready:
            self._failure = ConfigError(
                "The worker's processes fail as they start. Their error is shown above."
            )
        elif not ward.board.draining:
            self._pause_starting()
