"""Alerts: `watcher` looks, `rules` decides, and `courier` delivers to the log, hooks and `webhook`."""

from lanework.app import App
from lanework.queues.chores import Role
from lanework.workers.alerts.courier import Courier
from lanework.workers.alerts.watcher import Watcher
from lanework.workers.alerts.webhook import Webhook
from lanework.workers.chores import HEALTH_SECONDS, Duty


def duties(app: App, role: Role) -> list[Duty]:
    return [(HEALTH_SECONDS, Watcher(app, role, Courier(app, Webhook.from_environment())).check)]
