"""Every shard knows each task and each worker. A lock is kept by the shard of its name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from lanework.queues.locks.renewer import Renewer
from lanework.queues.operations import Operation, operation
from lanework.queues.registry.task_registry import PublishedTask
from lanework.queues.registry.task_registry import Route as TaskRoute
from lanework.queues.registry.workers import WorkerInfo
from lanework.queues.shards.routes.offers import share_of
from lanework.queues.shards.routes.route import Route, added_up, alike, on_first
from lanework.values.errors import Unavailable


class ShardedRegistry(Route):
    subject = "registry"

    def publish(self, tasks: Mapping[str, PublishedTask], max_waiting: Mapping[str, int | None]) -> None:
        """A shard that is down hears of them when the worker introduces itself there."""
        shares = {name: most and share_of(most, self._shards) for name, most in max_waiting.items()}
        for shard in self._shards:
            with shard.unless_down():
                if not shard.is_down:
                    shard.quick.registry.publish(tasks, shares)

    def declare_queues(self, names: Sequence[str]) -> None:
        for shard in self._shards.with_permits:
            with shard.unless_down():
                shard.quick.registry.declare_queues(names)

    def routes(self) -> list[TaskRoute]:
        found = set[TaskRoute]()
        for shard in self._shards:
            with shard.unless_down():
                found.update(() if shard.is_down else shard.quick.registry.routes())
        return sorted(found, key=lambda route: (route.queue, route.task))

    @operation
    def spec(self, name: str) -> Operation[bytes | None]:
        for shard in [*self._shards][1:]:
            with suppress(Unavailable):
                spec: bytes | None = yield from shard.quick.registry.spec.requests(name)
                if spec:
                    return spec
                break
        return (yield from self._shards[0].store.registry.spec.requests(name))

    def known_tasks(self) -> set[str]:
        return {task for each in self._each() for task in each.known_tasks()}


class ShardedWorkers(Route):
    subject = "workers"
    stuck, schedulers = on_first(), on_first()

    def all(self) -> list[WorkerInfo]:
        """A shard that is down is left out, so that it fails no worker's probe."""
        parts = []
        for shard in self._shards:
            with shard.unless_down():
                parts.append([] if shard.is_down else shard.quick.workers.all())
        if not any(parts):
            return self._shards[0].store.workers.all()
        return [
            added_up(same, pid=max, processes=max, alive=any) for same in alike(parts, lambda each: each.name)
        ]


class ShardedLocks(Route):
    subject = "locks"
    sweep = on_first()

    def renewer(self, name: str) -> Renewer:
        return self._shards.of_name(name).store.locks.renewer(name)

    def free_all_of(self, owner: str) -> None:
        """Those on a shard that is down are freed when their leases end."""
        for shard in self._shards:
            with shard.unless_down():
                if not shard.is_down:
                    shard.quick.locks.free_all_of(owner)
