"""Alerts: `watcher` looks, `rules` decides, and `courier` delivers to the log, hooks and `webhook`."""

from lanework.app import App
from lanework.queues import terms
from lanework.queues.chores import Role
from lanework.queues.unused import Forgetting
from lanework.workers.alerts.courier import Courier
from lanework.workers.alerts.watcher import Watcher
from lanework.workers.alerts.webhook import Webhook
from lanework.workers.chores import HEALTH_SECONDS, Duty

_TERMS_SECONDS = 1.0
_UNUSED_SECONDS = 300.0


def duties(app: App, role: Role) -> list[Duty]:
    return [
        (HEALTH_SECONDS, Watcher(app, role, Courier(app, Webhook.from_environment())).check),
        (_TERMS_SECONDS, lambda: terms.enforce(app.link)),
        (_UNUSED_SECONDS, Forgetting(app).step),
    ]
