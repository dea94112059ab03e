"""Restarts dead queues: those with work whose workers vanished without signing off."""

import signal

from lanework.app import App
from lanework.queues import chores
from lanework.queues.catalog import app_queues
from lanework.queues.states import QueueState, queue_states
from lanework.workers.chores import HEALTH_SECONDS
from lanework.workers.logs import log
from lanework.workers.processes import Subordinate, describe_exit
from lanework.workers.settings import WorkerSettings

MOST_DEATHS = 3
_TURN_SECONDS = 3 * HEALTH_SECONDS


class Rescuer:
    def __init__(self, app: App, settings: WorkerSettings, scheduler: str) -> None:
        self._app, self._settings, self._scheduler = app, settings, scheduler
        self._workers: dict[str, Subordinate] = {}
        self._dismissed: set[str] = set()

    def check(self) -> None:
        for state in queue_states(self._app.link, app_queues(self._app)):
            if state.name in self._workers:
                self._tend(state)
            elif self._needs_rescue(state) and self._turn(state.name, "hold"):
                self._start(state.name)

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.send(signal.SIGTERM)
        for worker in self._workers.values():
            worker.exit_code(self._settings.shutdown_grace + 4)

    def _needs_rescue(self, state: QueueState) -> bool:
        return (
            state.is_dead and state.rescue_deaths < MOST_DEATHS and self._app.queue_options(state.name).rescue
        )

    def _start(self, queue: str) -> None:
        log.warning("Queue %s has work and its workers have vanished. Starting a rescue worker.", queue)
        settings = self._settings
        self._workers[queue] = Subordinate(
            ["lanework", "worker", queue, "--app", settings.app, "--processes", "1", "--burst", "--rescue"],
            environment={
                "LANEWORK_REDIS_URL": self._app.link.url,
                "LANEWORK_LOG_LEVEL": settings.log_level,
                "LANEWORK_LOG_FORMAT": settings.log_format,
            },
            orphan_signal=signal.SIGTERM,
        )

    def _tend(self, state: QueueState) -> None:
        queue, worker = state.name, self._workers[state.name]
        code = worker.exit_code()
        if code is None:
            if (state.workers or not self._turn(queue, "hold")) and queue not in self._dismissed:
                log.info("Queue %s has another worker now. Stopping its rescue worker.", queue)
                self._dismissed.add(queue)
                worker.send(signal.SIGTERM)
            return
        if code == 0 or queue in self._dismissed:
            self._turn(queue, "done")
            log.info("The rescue worker of queue %s has stopped.", queue)
        else:
            deaths = state.rescue_deaths + 1
            self._turn(queue, "died", deaths)
            last = " No more will be started: start a worker." if deaths >= MOST_DEATHS else ""
            log.error("The rescue worker of queue %s %s.%s", queue, describe_exit(code), last)
        del self._workers[queue]
        self._dismissed.discard(queue)

    def _turn(self, queue: str, action: chores.RescueAction, deaths: int = 0) -> bool:
        return chores.rescue_turn(self._app.link, queue, self._scheduler, _TURN_SECONDS, action, deaths)
