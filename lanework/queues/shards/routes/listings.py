"""Lists of jobs. A page goes through the shards in turn, unless the list has an order of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from lanework.queues.jobs.records import JobInfo, Status
from lanework.queues.lanes.lanes import HeldLane, Lane
from lanework.queues.operations import Operation, operation
from lanework.queues.reports.dead_letters import Cause
from lanework.queues.reports.job_lists import JobLists
from lanework.queues.reports.search import FIELDS
from lanework.queues.shards.routes.route import Route, added_up, alike
from lanework.queues.shards.shard_set import grouped

_LONG_AGO = datetime.fromtimestamp(0, UTC)


def job_lists(whole: Any) -> JobLists:
    return JobLists(whole.listings, whole.jobs)


class ShardedListings(Route):
    subject = "listings"

    def queue_names(self) -> list[str]:
        return sorted({name for each in self._each() for name in each.queue_names()})

    def counts(self, queues: Sequence[str]) -> dict[str, dict[Status, int]]:
        parts = [each.counts(queues) for each in self._each()]
        return {
            queue: {status: sum(part[queue][status] for part in parts) for status in Status}
            for queue in queues
        }

    def page(
        self, queue: str, status: Status, offset: int, size: int, *, backwards: bool = False
    ) -> tuple[int, list[str]]:
        total, ids = 0, list[str]()
        for each in self._each():
            here, found = each.page(
                queue, status, max(offset - total, 0), size - len(ids), backwards=backwards
            )
            total, ids = total + here, ids + found
        return total, ids

    def lane_heads(self, lanes: Sequence[str]) -> list[str]:
        heads = dict[str, str]()
        for shard, group in grouped(lanes, self._shards.of_name).items():
            heads.update(zip(group, shard.store.listings.lane_heads(group), strict=True))
        return [heads[lane] for lane in lanes]

    def walk_lanes_backwards(
        self, lanes: Sequence[str], visit: Callable[[list[str]], object]
    ) -> Operation[None]:
        for shard, group in grouped(lanes, self._shards.of_name).items():
            yield from shard.store.listings.walk_lanes_backwards(group, visit)

    def running_by_worker(self) -> dict[str, list[str]]:
        running: dict[str, list[str]] = {}
        for each in self._each():
            for worker, ids in each.running_by_worker().items():
                running.setdefault(worker, []).extend(ids)
        return running


class ShardedLanes(Route):
    subject = "lanes"

    def counts(self) -> tuple[int, int]:
        lanes, held = zip(*(each.counts() for each in self._each()), strict=True)
        return sum(lanes), sum(held)

    def held(self, limit: int = 50) -> list[HeldLane]:
        found = (lane for each in self._each() for lane in each.held(limit))
        return sorted(found, key=lambda lane: (-lane.blocked, lane.name))[:limit]

    def held_page(self, cursor: int, size: int) -> tuple[list[HeldLane], int | None]:
        """A cursor holds a shard's number and that shard's own cursor."""
        own, number = divmod(cursor, len(self._shards))
        found = list[HeldLane]()
        while number < len(self._shards) and len(found) < size:
            shard = self._shards[number]
            page, following = (
                shard.quick.lanes.held_page(own, size) if self._shards.is_in_view(shard) else ([], None)
            )
            found, own, number = found + page, following or 0, number + (not following)
        return found, own * len(self._shards) + number if number < len(self._shards) else None

    @operation
    def held_among(self, names: Sequence[str]) -> Operation[set[str]]:
        held = set[str]()
        for shard, group in grouped(names, self._shards.of_name).items():
            held |= yield from shard.store.lanes.held_among.requests(group)
        return held

    def read(self, name: str, *, offset: int = 0, limit: int = 50) -> Lane:
        return self._shards.of_name(name).store.lanes.read(name, offset=offset, limit=limit)


class ShardedDeadLetters(Route):
    subject = "dead_letters"

    def causes(self) -> list[Cause]:
        return sorted(_merged([each.causes() for each in self._each()]), key=lambda cause: -cause.count)

    def all_causes(self) -> Iterator[Cause]:
        return _merged([[*each.all_causes()] for each in self._each()])

    def ids(self, queue: str, task: str, error: str, *, offset: int = 0, limit: int = 50) -> list[str]:
        latest = [
            death for each in self._each() for death in each.deaths(queue, task, error, 0, offset + limit)
        ]
        return [job_id for _, job_id in sorted(latest, reverse=True)[offset : offset + limit]]


class ShardedSearch(Route):
    subject = "search"

    def find(self, value: str, *, fields: Sequence[str] = FIELDS, limit: int = 50) -> list[JobInfo]:
        return _newest_first(
            [job for each in self._each() for job in each.find(value, fields=fields, limit=limit)]
        )[:limit]

    def by_prefix(self, prefix: str, offset: int, size: int) -> tuple[list[JobInfo], int]:
        total, left, jobs = 0, size, list[JobInfo]()
        for each in self._each():
            skipped = max(offset - total, 0)
            found, matches = each.by_prefix(prefix, skipped, left)
            total, left, jobs = total + matches, left - min(max(matches - skipped, 0), left), jobs + found
        return _newest_first(jobs), total


def _newest_first(jobs: list[JobInfo]) -> list[JobInfo]:
    return sorted(jobs, key=lambda job: (job.created_at or _LONG_AGO, job.id), reverse=True)


def _merged(parts: list[list[Cause]]) -> Iterator[Cause]:
    for same in alike(parts, lambda cause: (cause.queue, cause.task, cause.error)):
        latest_first = sorted(same, key=lambda cause: cause.last_at, reverse=True)
        yield replace(added_up(latest_first), first_at=min(cause.first_at for cause in same))
