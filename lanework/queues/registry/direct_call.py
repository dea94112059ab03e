"""The direct call: one script with which a service in any language enqueues JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanework.queues.scripting import scripts

if TYPE_CHECKING:
    from lanework.app import App


def publish(app: App) -> None:
    """Callers fetch the script from Redis, so they need no file of Lanework's and no SHA."""
    fields = {f"queue_of:{name}": task.spec.queue for name, task in app.tasks.items()}
    fields["script:enqueue-v1"] = scripts.script("enqueue/enqueue_v1").source
    scripts.run(app.store.client, "registry/publish_direct", scripts.pack(fields))
