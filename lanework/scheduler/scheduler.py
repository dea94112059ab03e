"""The scheduler process, of which any number may run, and the part of its work that a worker can do."""

import contextlib
import signal
from functools import lru_cache

from lanework.app import App
from lanework.queues.maintenance.maintenance import Pending, Role
from lanework.queues.registry import heartbeats
from lanework.queues.store import Store
from lanework.scheduler import cron
from lanework.scheduler.alerts.notifier import Notifier
from lanework.scheduler.alerts.watcher import Watcher
from lanework.scheduler.alerts.webhook import Webhook
from lanework.scheduler.maintenance import HEALTH_SECONDS, Maintenance, PeriodicTask, WhenPending
from lanework.scheduler.rescue import Rescuer
from lanework.scheduler.shards import AppMaintenance
from lanework.tasks import registry
from lanework.workers.logs import log
from lanework.workers.settings import WorkerSettings

_RESCUE_SECONDS = _LIMITS_SECONDS = 1.0
_UNUSED_SECONDS = 300.0


def run_scheduler(app: App, settings: WorkerSettings) -> None:
    """Returns after SIGTERM or SIGINT. `settings` are those of any rescue worker that it starts."""
    name = heartbeats.new_name()
    rescuer = Rescuer(app, settings, name)
    # A round sees only the first shard's work.
    rescue = WhenPending(
        Pending.RESCUE, rescuer.check, lambda: rescuer.has_worker() or maintenance.has_other_shards
    )
    periodic_tasks: list[PeriodicTask] = [(_RESCUE_SECONDS, rescue), *common_tasks(app, "scheduler")]
    maintenance: AppMaintenance = AppMaintenance(app, name, "scheduler", periodic_tasks, _shard_tasks)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: maintenance.stop())
    log.info("Scheduler %s runs on %s.", name, app.store.client.safe_url)
    try:
        maintenance.run()
    finally:
        # Its role ends by itself, and the rescue worker must still stop.
        with contextlib.suppress(Exception):
            app.store.heartbeats.sign_off(name)
        rescuer.stop()
    log.info("Scheduler %s stopped.", name)


def worker_maintenance(app: App, name: str) -> Maintenance:
    """What a worker does while no scheduler runs: all but cron and rescue."""
    return AppMaintenance(app, name, "worker", common_tasks(app, "worker"), _shard_tasks)


def common_tasks(app: App, role: Role) -> list[PeriodicTask]:
    return [
        *cron.periodic_tasks(app, role),
        (HEALTH_SECONDS, Watcher(app, role, Notifier(app, Webhook.from_environment())).check),
        *_shard_tasks(app, app.store),
    ]


def _shard_tasks(app: App, store: Store) -> list[PeriodicTask]:
    """Those that every shard needs for itself."""
    unused_queues = lru_cache(1)(
        lambda now: now.maintenance.unused_queues(lambda: registry.declare_queues(app))
    )

    def forget_unused_queues() -> bool:
        return bool(store.call(lambda now: unused_queues(now).step()))

    return [
        (_LIMITS_SECONDS, WhenPending(Pending.LIMITS, store.limits.enforce_settings)),
        (_UNUSED_SECONDS, forget_unused_queues),
    ]
