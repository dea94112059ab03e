"""What workers publish about their tasks and queues, for producers that lack the code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lanework.queues.connection.keys import Key
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject
from lanework.values.names import is_plain


@dataclass(frozen=True)
class PublishedTask:
    queue: str
    spec: bytes
    order: Literal["debounced", "in lane", "in turn", ""]
    """What decides when its jobs start, as far as enqueue/enqueue_v1.lua must know."""
    on_failure: str = ""


@dataclass(frozen=True)
class Route:
    """A job of this task was sent to another queue than the task's own."""

    queue: str
    task: str


class TaskRegistry(Subject):
    def publish(self, tasks: Mapping[str, PublishedTask], max_waiting: Mapping[str, int | None]) -> None:
        """`max_waiting` has every queue of the app."""
        specs = {name: task.spec for name, task in tasks.items()}
        queues = {name: most or 0 for name, most in max_waiting.items()}
        scripts.run(self._client, "registry/publish", scripts.pack([specs, queues]))
        # A service that makes the direct call fetches its script from Redis, so it needs no file of ours.
        fields = {f"queue_of:{name}": task.queue for name, task in tasks.items()}
        fields |= {f"order_of:{name}": task.order for name, task in tasks.items()}
        fields |= {f"on_failure:{name}": task.on_failure for name, task in tasks.items()}
        fields["script:enqueue-v1"] = scripts.script("enqueue/enqueue_v1").source
        scripts.run(self._client, "registry/publish_direct", scripts.pack(fields))
        self.declare_queues(list(queues))

    def declare_queues(self, names: Sequence[str]) -> None:
        """Keeps these queues from being forgotten as unused, for a week."""
        scripts.run(self._client, "registry/declare_queues", *names)

    def routes(self) -> list[Route]:
        stored = sorted(self._client.call("SMEMBERS", Key.routes.under(self._client.prefix)))
        pairs = (text(route).partition("\n") for route in stored)
        return [Route(queue, task) for queue, _, task in pairs if is_plain(queue)]

    @operation
    def spec(self, name: str) -> Operation[bytes | None]:
        """A task's spec, as it was published."""
        encoded: bytes | None = yield self._command(
            "HGET", Key.tasks.under(self._client.prefix), name, patient=True
        )
        return encoded

    def known_tasks(self) -> set[str]:
        """Those that a worker has published, that a job has named, or that are paused."""
        keys = (Key.tasks, Key.counts, Key.paused)
        replies = self._pipeline([("HKEYS", key.under(self._client.prefix)) for key in keys])
        published, counted, paused = (fields or () for fields in replies)
        return {
            *map(text, published),
            *(text(field).rpartition("\n")[2] for field in counted if field.startswith(b"accepted\n")),
            *(text(field).removeprefix("task:") for field in paused if field.startswith(b"task:")),
        }
