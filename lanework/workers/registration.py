"""What a worker tells Redis about itself and its app."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from lanework.app import App
from lanework.queues.registry.heartbeats import (
    HeartbeatReply,
    Leases,
    ProcessSize,
    Registration,
    WorkerProfile,
    WorkerStatus,
)
from lanework.queues.store import Store
from lanework.tasks import registry


class Registered:
    """A worker that registers anew whenever the number of shards has changed."""

    def __init__(self, app: App, register: Callable[[Store], Registration]) -> None:
        self._app, self._register = app, lru_cache(1)(register)

    def beat(self, queues: Sequence[str], leases: Leases, status: WorkerStatus) -> HeartbeatReply:
        return self._app.store.call(lambda store: self._register(store).beat(queues, leases, status))


def register(
    app: App, name: str, *, use_loop: bool, rescue: bool = False, size: ProcessSize | None = None
) -> Registered:
    """Nothing is sent until the first heartbeat. With `use_loop`, async jobs run on an event loop."""

    def introduce() -> WorkerProfile:
        registry.publish(app)
        tasks = app.tasks.items()
        return WorkerProfile(
            is_rescue=rescue,
            size=size,
            history_budget=app.history_budget or app.store.memory.default_history_budget(),
            loop_tasks={
                key for key, task in tasks if use_loop and task.is_async and not task.policy.isolated
            },
            max_age_tasks={key for key, task in tasks if task.policy.max_age is not None},
            chunked_tasks={
                key: (chunking.size, round(chunking.wait * 1000))
                for key, task in tasks
                if (chunking := task.policy.chunking)
            },
            limits={key: task.policy.limits for key, task in tasks},
            queue_concurrency={q.name: q.concurrency for q in app.queues.values() if q.concurrency},
        )

    return Registered(app, lambda store: store.heartbeats.registration(name, app.lease, introduce))
