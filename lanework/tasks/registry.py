"""The tasks that workers publish, for producers that lack the code."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from lanework.queues.registry.task_registry import PublishedTask
from lanework.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from lanework.app import App

_FRESH_SECONDS = 5.0


class TaskRegistry:
    def __init__(self, app: App) -> None:
        self._app = app
        self._known: dict[str, tuple[float, TaskSpec]] = {}

    def spec(self, name: str) -> TaskSpec | None:
        """In its published form even for the app's own task, so that it takes plain JSON values."""
        fresh_until, spec = self._known.get(name, (0.0, None))
        if time.monotonic() < fresh_until:
            return spec
        if task := self._app.tasks.get(name):
            encoded: bytes | None = task.spec.encode()
        else:
            encoded = self._app.store.registry.spec(name)
        if encoded is None:
            return None
        spec = TaskSpec.decode(encoded)
        self._known[name] = (time.monotonic() + _FRESH_SECONDS, spec)
        return spec


def publish(app: App) -> None:
    tasks = {name: PublishedTask(task.spec.queue, task.spec.encode()) for name, task in app.tasks.items()}
    max_waiting = {name: app.queue_options(name).max_waiting for name in app.queue_names()}
    app.store.registry.publish(tasks, max_waiting)


def declare_queues(app: App) -> None:
    app.store.registry.declare_queues(app.queue_names())


def app_queues(app: App) -> list[str]:
    """The app's own queues, and those to which a job of one of its tasks was sent with `using(queue=...)`."""
    routed = [route.queue for route in app.store.registry.routes() if route.task in app.tasks]
    return list(dict.fromkeys([*app.queue_names(), *routed]))
