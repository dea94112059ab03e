"""The scheduler process. Any number may run."""

import contextlib
import signal

from lanework.app import App
from lanework.queues.registry import heartbeats
from lanework.scheduler import alerts, cron
from lanework.scheduler.maintenance import Maintenance
from lanework.scheduler.rescue import Rescuer
from lanework.workers.logs import log
from lanework.workers.settings import WorkerSettings

_RESCUE_SECONDS = 1.0


def run_scheduler(app: App, settings: WorkerSettings) -> None:
    """Returns after SIGTERM or SIGINT. `settings` are those of any rescue worker that it starts."""
    name = heartbeats.new_name()
    rescuer = Rescuer(app, settings, name)
    periodic_tasks = [
        (_RESCUE_SECONDS, rescuer.check),
        *cron.periodic_tasks(app, "scheduler"),
        *alerts.periodic_tasks(app, "scheduler"),
    ]
    maintenance = Maintenance(app, name, "scheduler", periodic_tasks)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: maintenance.stop())
    log.info("Scheduler %s runs on %s.", name, app.store.client.safe_url)
    try:
        maintenance.run()
    finally:
        with contextlib.suppress(
            Exception
        ):  # Its role ends by itself, and the rescue worker must still stop.
            app.store.heartbeats.sign_off(name)
        rescuer.stop()
    log.info("Scheduler %s stopped.", name)
