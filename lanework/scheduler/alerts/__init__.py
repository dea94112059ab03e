"""Alerts: `watcher` looks, `rules` decides, and `courier` delivers to the log, hooks and `webhook`."""

from lanework.app import App
from lanework.queues.maintenance.maintenance import Role
from lanework.queues.maintenance.unused_queues import Forgetting
from lanework.scheduler.alerts.notifier import Notifier
from lanework.scheduler.alerts.watcher import Watcher
from lanework.scheduler.alerts.webhook import Webhook
from lanework.scheduler.maintenance import HEALTH_SECONDS, PeriodicTask

_TERMS_SECONDS = 1.0
_UNUSED_SECONDS = 300.0


def periodic_tasks(app: App, role: Role) -> list[PeriodicTask]:
    return [
        (HEALTH_SECONDS, Watcher(app, role, Notifier(app, Webhook.from_environment())).check),
        (_TERMS_SECONDS, lambda: app.store.terms.enforce()),
        (_UNUSED_SECONDS, Forgetting(app).step),
    ]
