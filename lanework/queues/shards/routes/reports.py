"""Figures that add the shards up. Those of a server are the worst of any primary."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from lanework.queues.history.memory import Usage, scaled_usage
from lanework.queues.memory_limit.limit import Memory
from lanework.queues.operations import Operation, operation
from lanework.queues.repair.audit import Account, Advance, Unlisted
from lanework.queues.reports.histograms import Timings
from lanework.queues.reports.queue_states import QueueState
from lanework.queues.reports.server import ServerInfo
from lanework.queues.reports.stats import Stats
from lanework.queues.shards.routes.route import (
    Route,
    added_up,
    alike,
    on_first,
    on_first_in_view,
    sum_of_counts,
)
from lanework.queues.shards.shard_set import Shard

_ON_EVERY_SHARD = ("workers", "starting_workers", "stuck_workers", "rescue_workers", "rescue_deaths")


def _first_given(values: list[Any]) -> Any:
    return next(filter(None, values), None)


_QUEUE_RULES: dict[str, Any] = {
    **dict.fromkeys((*_ON_EVERY_SHARD, "subqueues", "highest_priority", "oldest_age"), max),
    **dict.fromkeys(("releasing", "has_stale_ages", "paused", "closed"), any),
    "next_due": lambda values: min((each for each in values if each is not None), default=None),
    "last_worker": _first_given,
    "stock_worker": _first_given,
}


class ShardedQueues(Route):
    subject = "queues"

    def correct_ages(self, name: str) -> None:
        for each in self._each():
            each.correct_ages(name)

    @operation
    def states(self, names: Sequence[str] = ()) -> Operation[list[QueueState]]:
        """Work can pass to a shard that has been read, so a reading that finds none is taken again."""
        first = yield from self._states(names)
        if not first or any(state.has_work for state in first):
            return first
        finished = {state.name: state.finished for state in first}
        return [
            replace(state, releasing=state.releasing or state.finished != finished.get(state.name))
            for state in (yield from self._states(names))
        ]

    def _states(self, names: Sequence[str]) -> Operation[list[QueueState]]:
        parts = []
        for each in self._each():
            parts.append((yield from each.states.requests(names)))
        return _merged(parts, names)


def _merged(parts: list[list[QueueState]], names: Sequence[str]) -> list[QueueState]:
    merged = {same[0].name: added_up(same, **_QUEUE_RULES) for same in alike(parts, lambda state: state.name)}
    return [merged[name] for name in names or merged]


class ShardedTotals(Route):
    subject = "stats"

    def by_task(self) -> list[Stats]:
        return _summed([each.by_task() for each in self._each()])

    def by_queue(self) -> list[Stats]:
        return _summed([each.by_queue() for each in self._each()])


class ShardedTimeSeries(Route):
    subject = "time_series"
    add_sample, last_hour = on_first(), on_first_in_view()


class ShardedTimings(Route):
    subject = "timings"
    by_task, series, totals = on_first_in_view(), on_first_in_view(), on_first_in_view()

    def add(self, timings: Mapping[str, Timings]) -> None:
        """A dispatcher calls this, and must not wait for a shard that is down."""
        self._shards.answers(lambda store: store.timings.add(timings), [self._shards[0]])


class ShardedAudit(Route):
    subject = "audit"

    def accounts(self, advance: Advance = lambda _: None) -> list[Account]:
        return _totals([each.accounts(advance) for each in self._each()])

    def unlisted_jobs(self, advance: Advance = lambda _: None) -> Unlisted:
        parts = [shard.store.audit.unlisted_jobs(advance) for shard in self._shards.with_permits]
        return added_up(parts, first=lambda lists: [job for each in lists for job in each][:100])

    def write_off(self, audited: Sequence[Account]) -> list[Account]:
        """Each shard keeps its own accounts, so they are read again."""
        return _totals([each.write_off(each.accounts()) for each in self._each()])


class ShardedMemory(Route):
    subject = "memory"

    def default_history_budget(self) -> int | None:
        return self._shards.first_answer(lambda store: store.memory.default_history_budget())

    @operation
    def read(self) -> Operation[Memory]:
        return (yield from self._fullest("read"))[0]

    @operation
    def check(self) -> Operation[Memory]:
        return (yield from self._fullest("check"))[0]

    @operation
    def usage(self, used: int | None = None) -> Operation[Usage]:
        memory, shards = yield from self._fullest("read")
        estimates = []
        for shard in shards:
            estimates.append((yield from shard.quick.memory.estimates.requests()))
        return scaled_usage([*map(sum, zip(*estimates, strict=True))], memory.used)

    def _fullest(self, method: str) -> Operation[tuple[Memory, list[Shard]]]:
        """The fullest primary's memory, and its shards."""
        readings: dict[Shard, Memory] = {}
        for shard in self._shards.in_view:
            readings[shard] = yield from getattr(shard.quick.memory, method).requests()
        fullest = max(readings, key=lambda shard: _fullness(readings[shard]))
        return readings[fullest], [each for each in readings if each.client.primary == fullest.client.primary]


class ShardedServer(Route):
    subject = "server"

    def now(self) -> datetime:
        return self._shards.first_answer(lambda store: store.server.now())

    def info(self) -> ServerInfo:
        parts: list[ServerInfo] = [each.info() for each in self._each()]
        rules: dict[str, Any] = {
            "evicted_keys": max,
            "connections": max,
            "max_connections": min,
            "replicas": min,
        }
        worst = added_up(parts, append_only=all, last_save_failed=any, is_replica=any, **rules)
        evicting = (each.eviction_policy for each in parts if each.eviction_policy != "noeviction")
        return replace(worst, eviction_policy=next(evicting, "noeviction"))


def _fullness(memory: Memory) -> tuple[bool, float]:
    return memory.is_refusing or bool(memory.evicted), memory.used / (memory.limit or 2**60)


def _summed(parts: list[list[Stats]]) -> list[Stats]:
    return [
        added_up(same, errors=sum_of_counts) for same in alike(parts, lambda each: (each.queue, each.task))
    ]


def _totals(parts: list[list[Account]]) -> list[Account]:
    return [*map(added_up, alike(parts, lambda account: account.queue))]
