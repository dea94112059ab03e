"""Every shard knows each task and each worker. A lock is kept by the shard of its name."""

from collections.abc import Mapping, Sequence

from lanework.queues.locks.renewer import Renewer
from lanework.queues.operations import Operation, operation
from lanework.queues.registry.task_registry import PublishedTask
from lanework.queues.registry.task_registry import Route as TaskRoute
from lanework.queues.registry.workers import WorkerInfo
from lanework.queues.shards.enqueueing.offers import share_of
from lanework.queues.shards.routes.route import Route, added_up, alike, on_first, on_lead


class ShardedRegistry(Route):
    subject = "registry"

    def publish(self, tasks: Mapping[str, PublishedTask], max_waiting: Mapping[str, int | None]) -> None:
        """A shard that is down hears of them when the worker introduces itself there."""
        shares = {name: most and share_of(most, self._shards) for name, most in max_waiting.items()}
        self._shards.answers(lambda store: store.registry.publish(tasks, shares))

    def declare_queues(self, names: Sequence[str]) -> None:
        self._shards.answers(lambda store: store.registry.declare_queues(names), self._shards.with_permits)

    def routes(self) -> list[TaskRoute]:
        found = {
            route for part in self._shards.answers(lambda store: store.registry.routes()) for route in part
        }
        return sorted(found, key=lambda route: (route.queue, route.task))

    @operation
    def spec(self, name: str) -> Operation[bytes | None]:
        """A shard that was down may lack it, so each is asked in turn."""
        has_answer = False
        for shard in (each for each in self._shards if not each.is_down):
            with shard.unless_down():
                spec: bytes | None = yield from shard.quick.registry.spec.requests(name)
                if spec:
                    return spec
                has_answer = True
        return None if has_answer else (yield from self._shards[0].store.registry.spec.requests(name))

    def known_tasks(self) -> set[str]:
        return {task for each in self._each() for task in each.known_tasks()}


class ShardedWorkers(Route):
    subject = "workers"
    stuck = on_first()

    def all(self) -> list[WorkerInfo]:
        """A shard that is down is left out, so that it fails no worker's probe."""
        parts = self._shards.answers(lambda store: store.workers.all()) or [
            self._shards[0].store.workers.all()
        ]
        return [
            added_up(same, pid=max, processes=max, alive=any) for same in alike(parts, lambda each: each.name)
        ]

    def schedulers(self) -> list[str]:
        return self._shards.first_answer(lambda store: store.workers.schedulers())


class ShardedRescues(Route):
    subject = "rescues"
    lease, abandoned_queues, lost_sizes = on_lead(), on_lead(), on_lead()


class ShardedLocks(Route):
    subject = "locks"
    sweep = on_first()

    def renewer(self, name: str) -> Renewer:
        return self._shards.of_name(name).store.locks.renewer(name)

    def free_all_of(self, owner: str) -> None:
        """Those on a shard that is down are freed when their leases end."""
        self._shards.answers(lambda store: store.locks.free_all_of(owner))
