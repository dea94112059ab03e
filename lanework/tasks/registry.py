"""The tasks that workers publish, for producers that lack the code."""

from __future__ import annotations

import time
from functools import partial

from lanework.queues.operations import Operation
from lanework.queues.registry.task_registry import PublishedTask
from lanework.queues.store import Store
from lanework.tasks.app_state import AppState
from lanework.tasks.spec import TaskSpec
from lanework.tasks.workflows.handlers import describe_handlers

_FRESH_SECONDS = 5.0


class PublishedSpecs:
    """Looks specs up by name, and remembers each for a few seconds."""

    def __init__(self, app: AppState) -> None:
        self._app = app
        self._known: dict[str, tuple[float, Store | None, TaskSpec]] = {}

    def own(self, name: str) -> TaskSpec | None:
        """The spec that has the task's classes, if this app has its code."""
        return task.spec if (task := self._app.tasks.get(name)) else None

    def look_up(self, name: str) -> Operation[TaskSpec | None]:
        """In its published form even for the app's own task, so that it takes plain JSON values."""
        own = self._app.tasks.get(name)
        store = None if own else self._app.store
        fresh_until, source, spec = self._known.get(name, (0.0, None, None))
        if time.monotonic() < fresh_until and source is store:
            return spec
        encoded = own.spec.encode() if own else (yield from self._app.store.registry.spec.requests(name))
        if encoded is None:
            return None
        spec = TaskSpec.decode(encoded)
        self._known[name] = (time.monotonic() + _FRESH_SECONDS, store, spec)
        return spec


def publish(app: AppState) -> None:
    handlers = describe_handlers(app)
    tasks = {name: _published(task.spec, handlers.get(name, "")) for name, task in app.tasks.items()}
    max_waiting = {name: app.queue_options(name).max_waiting for name in app.queue_names()}
    app.store.registry.publish(tasks, max_waiting)


def _published(spec: TaskSpec, on_failure: str) -> PublishedTask:
    published = partial(PublishedTask, spec.queue, spec.encode(), on_failure=on_failure)
    if spec.debounce:
        return published("debounced")
    if "lane" in spec.templates:
        return published("in lane")
    return published("in turn" if spec.priority or "tenant" in spec.templates else "")


def declare_queues(app: AppState) -> None:
    app.store.registry.declare_queues(app.queue_names())


def app_queues(app: AppState) -> list[str]:
    """The app's own queues, and those to which a job of one of its tasks was sent with `using(queue=...)`."""
    routed = [route.queue for route in app.store.registry.routes() if route.task in app.tasks]
    return list(dict.fromkeys([*app.queue_names(), *routed]))
