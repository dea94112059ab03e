"""The tasks that workers publish, for producers that lack the code."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from lanework.queues.connection.keys import Key
from lanework.queues.registry import direct_call
from lanework.queues.scripting import scripts
from lanework.tasks.spec import TaskSpec
from lanework.values.names import is_plain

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
            encoded = task.spec.encode()
        else:
            encoded = self._app.store.client.call(
                "HGET", Key.tasks.under(self._app.store.client.prefix), name
            )
        if encoded is None:
            return None
        spec = TaskSpec.decode(encoded)
        self._known[name] = (time.monotonic() + _FRESH_SECONDS, spec)
        return spec


def publish(app: App) -> None:
    tasks = {name: task.spec.encode() for name, task in app.tasks.items()}
    queues = {name: app.queue_options(name).max_waiting or 0 for name in app.queue_names()}
    scripts.run(app.store.client, "registry/publish", scripts.pack([tasks, queues]))
    direct_call.publish(app)
    declare_queues(app)


def declare_queues(app: App) -> None:
    """Keeps the app's own queues from being forgotten as unused, for a week."""
    scripts.run(app.store.client, "registry/declare_queues", *app.queue_names())


def app_queues(app: App) -> list[str]:
    """The app's own queues, and those to which a job of one of its tasks was sent with `using(queue=...)`."""
    routes = sorted(app.store.client.call("SMEMBERS", Key.routes.under(app.store.client.prefix)))
    pairs = (scripts.text(route).partition("\n") for route in routes)
    return list(
        dict.fromkeys(
            [
                *app.queue_names(),
                *(queue for queue, _, task in pairs if task in app.tasks and is_plain(queue)),
            ]
        )
    )
