"""Pages of jobs by state, queue, task and worker."""

from dataclasses import dataclass

from lanework.queues.jobs.listings import Listings
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import JobInfo, Phase, Status
from lanework.queues.scripting.scripts import text

_LOOKED_AT_ONCE, _MOST_LOOKED_AT = 500, 3000
_NEWEST_FIRST = (Status.FINISHED, Status.CANCELED, Status.FAILED)


@dataclass(frozen=True)
class JobFilter:
    """An empty field lets every job through."""

    status: Status
    phase: Phase | None = None
    queue: str = ""
    task: str = ""
    worker: str = ""


@dataclass(frozen=True)
class JobPage:
    jobs: list[JobInfo]
    total: int
    """The jobs of that status and queue. Only those are counted, as the other filters have no index."""
    next_offset: int | None


class JobLists:
    def __init__(self, listings: Listings, jobs: Jobs) -> None:
        self._listings, self._jobs = listings, jobs

    def counts(self, queue: str = "") -> dict[str, dict[Status, int]]:
        """By queue."""
        return self._listings.counts([queue] if queue else self._listings.queue_names())

    def page(self, wanted: JobFilter, offset: int, size: int) -> JobPage:
        """Queue by queue. It looks at a bounded number of jobs, so any page may be short."""
        sizes = {queue: counts[wanted.status] for queue, counts in self.counts(wanted.queue).items()}
        total, ids = sum(sizes.values()), list[str]()
        is_narrowed = wanted.phase or wanted.task or wanted.worker
        give_up_at = min(offset + _MOST_LOOKED_AT, total)
        while len(ids) < size and offset < give_up_at:
            queue, start = _locate(sizes, offset)
            at_once = min(_LOOKED_AT_ONCE if is_narrowed else size - len(ids), sizes[queue] - start)
            _, found = self._listings.page(
                queue, wanted.status, start, at_once, backwards=wanted.status in _NEWEST_FIRST
            )
            fit = self._positions_that_fit(found, wanted)[: size - len(ids)]
            ids += [found[position] for position in fit]
            offset += fit[-1] + 1 if len(ids) == size else at_once
        return JobPage(self._jobs.infos(ids), total, offset if offset < total else None)

    def _positions_that_fit(self, ids: list[str], wanted: JobFilter) -> list[int]:
        fields = {"phase": wanted.phase, "task": wanted.task, "worker_name": wanted.worker}
        if not (given := {name: value for name, value in fields.items() if value}):
            return [*range(len(ids))]
        rows = self._jobs.fields(ids, [*given])
        return [position for position, row in enumerate(rows) if [*map(text, row)] == [*given.values()]]


def _locate(sizes: dict[str, int], offset: int) -> tuple[str, int]:
    for queue, size in sizes.items():
        if offset < size:
            return queue, offset
        offset -= size
    raise IndexError(offset)
