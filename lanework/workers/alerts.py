"""Duties."""

from lanework.app import App
from lanework.queues.chores import Role
from lanework.workers.chores import Duty


def duties(app: App, role: Role) -> list[Duty]:
    return []
