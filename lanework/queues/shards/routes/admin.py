"""What an operator changes: a job on its own shard, and a queue or a task on all of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from lanework.queues.admin.admin import Action, Admin, Change
from lanework.queues.admin.selection import Criteria, Selection, Selections
from lanework.queues.jobs.records import Status
from lanework.queues.limits.limits import LimitState, PausedTask
from lanework.queues.limits.settings import LimitsByTask, LimitSettings
from lanework.queues.operations import Operation, operation
from lanework.queues.shards.routes.route import Route, Whole, added_up, alike
from lanework.queues.shards.shard_set import Shard, grouped
from lanework.values.errors import Unavailable


class ShardedAdmin(Route):
    subject = "admin"

    @operation
    def change_jobs(self, action: Action, ids: Sequence[str]) -> Operation[list[Change | Status]]:
        def change(shard: Shard, group: list[str]) -> Operation[list[Change | Status]]:
            replies = yield from shard.store.admin.change_jobs.requests(action, group)
            yield from self._relay.from_shards.requests([shard])
            return replies

        return self._for_jobs(ids, change)

    def retry_behind(self, ids: Sequence[str]) -> tuple[str, list[str]]:
        return self._locate(ids[:1])[ids[0]].store.admin.retry_behind(ids)

    @operation
    def override_step(self, job_id: str, name: str, result: bytes | None) -> Operation[None]:
        shard = (yield from self._locate.requests([job_id]))[job_id]
        yield from shard.store.admin.override_step.requests(job_id, name, result)

    def compact_queue(self, name: str) -> None:
        self._on_all(lambda admin: admin.compact_queue(name))

    def switch_queue(self, action: Literal["pause", "resume", "close", "open"], name: str) -> None:
        self._on_all(lambda admin: admin.switch_queue(action, name))

    def switch_task(self, action: Literal["pause", "resume"], name: str) -> None:
        self._on_all(lambda admin: admin.switch_task(action, name))

    @operation
    def pause_limit(self, name: str, seconds: float) -> Operation[None]:
        return self._shards.permits.store.admin.pause_limit.requests(name, seconds)

    def _on_all(self, change: Callable[[Admin], None]) -> None:
        """A shard that is down keeps none of the others from the change."""
        missed = [*self._shards.with_permits]
        for shard in self._shards.with_permits:
            with shard.unless_down():
                change(shard.store.admin)
                missed.remove(shard)
        if missed:
            names = ", ".join(shard.name for shard in missed)
            raise Unavailable(
                f"These shards do not answer: {names}. Only the others have changed, so repeat this later.",
                url=missed[0].client.safe_url,
            )


class ShardedLimits(Route):
    """The permits' shard says how much of a limit is in use, and the others how many jobs wait."""

    subject = "limits"

    def __init__(self, whole: Any) -> None:
        super().__init__(whole)
        counted = self._shards.permits.quick.limits
        self.open_breakers, self.published, self.resume = (
            counted.open_breakers,
            counted.published,
            counted.resume,
        )
        self.enforce_settings = self._shards[0].store.limits.enforce_settings

    def states(self, declared: Iterable[LimitSettings], by_task: LimitsByTask) -> list[LimitState]:
        if not self._shards.is_in_view(self._shards.permits):
            return []
        declared = [*declared]
        states = self._shards.permits.quick.limits.states(declared, by_task)
        parts = [state for each in self._each() for state in each.states(declared, by_task)] if states else []
        return [
            replace(each, waiting=sum(p.waiting for p in parts if p.name == each.name)) for each in states
        ]

    def paused_tasks(self) -> list[PausedTask]:
        return [*map(added_up, alike((each.paused_tasks() for each in self._each()), lambda task: task.name))]


class ShardedSelections(Selections):
    def __init__(self, whole: Any) -> None:
        self.whole: Whole = whole

    def __getattr__(self, subject: str) -> Any:
        return getattr(self.whole, subject)

    def new(self, action: Action) -> Selection:
        return _Selection(self.whole.shards[0].client, self, action)


class _Selection(Selection):
    _parts: ShardedSelections

    def _pages(self, criteria: Criteria, wanted: bytes) -> Iterator[Any]:
        for shard in self._parts.whole.shards:
            with shard.store.selections.new(self._action) as selection:
                yield from selection._pages(criteria, wanted)

    def _rows_of(self, ids: Sequence[str]) -> Operation[list[Any]]:
        located, rows = (yield from Route(self._parts.whole)._locate.requests(ids)), []
        for shard, group in grouped(located, located.__getitem__).items():
            rows += yield from self._rows_from(shard.client, group)
        return rows
