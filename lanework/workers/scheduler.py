"""The scheduler process. Any number may run."""

import contextlib
import signal

from lanework.app import App
from lanework.queues import crew
from lanework.workers import alerts, cron
from lanework.workers.chores import Chores
from lanework.workers.logs import log
from lanework.workers.rescue import Rescuer
from lanework.workers.settings import WorkerSettings

_RESCUE_SECONDS = 1.0


def run_scheduler(app: App, settings: WorkerSettings) -> None:
    """Returns after SIGTERM or SIGINT. `settings` are those of any rescue worker that it starts."""
    name = crew.new_name()
    rescuer = Rescuer(app, settings, name)
    duties = [
        (_RESCUE_SECONDS, rescuer.check),
        *cron.duties(app, "scheduler"),
        *alerts.duties(app, "scheduler"),
    ]
    chores = Chores(app, name, "scheduler", duties)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: chores.stop())
    log.info("Scheduler %s runs on %s.", name, app.link.safe_url)
    try:
        chores.run()
    finally:
        with contextlib.suppress(
            Exception
        ):  # Its role ends by itself, and the rescue worker must still stop.
            crew.sign_off(app.link, name)
        rescuer.stop()
    log.info("Scheduler %s stopped.", name)
