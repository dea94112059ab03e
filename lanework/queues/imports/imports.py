"""Reading the jobs that RQ's clients or the direct call wrote, and applying a plan to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lanework.queues.claims.values import RunFailure
from lanework.queues.schedules.entries import named
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject

Source = Literal["queued", "deferred"]


@dataclass(frozen=True)
class RQJob:
    id: bytes
    seen: bytes
    """Tells this job from a later one with the same id."""
    fields: Mapping[str, bytes]


@dataclass(frozen=True)
class Page:
    looked_at: int
    jobs: list[RQJob]
    has_unjoined: bool
    """Whether some of Lanework's own jobs wait to join their lanes."""


@dataclass(frozen=True)
class Imported:
    moved: int = 0
    not_repeated: tuple[str, ...] = ()
    """Finished jobs that were enqueued again, and do not run because their idempotency key still stands."""
    dead_letters: tuple[tuple[str, RunFailure], ...] = ()


class Imports(Subject):
    def read(self, queue: str, source: Source, offset: int) -> Page:
        reply = scripts.run(self._client, "imports/read_rq_jobs", queue, source, offset)
        looked_at, rows, has_unjoined = scripts.unpack(reply)
        jobs = [RQJob(job_id, seen, named(fields)) for job_id, seen, fields in rows]
        return Page(looked_at, jobs, bool(has_unjoined))

    def apply(
        self, queue: str, source: Source, plans: Sequence[Mapping[str, object]], longest_wait: float
    ) -> Imported:
        """A job that no known task fits waits `longest_wait` seconds for one."""
        request = scripts.pack((queue, source, longest_wait * 1000, plans))
        moved, not_repeated, refusals = scripts.run(self._client, "imports/import_jobs", request)
        dead_letters = tuple((text(job_id), RunFailure(*map(text, failure))) for job_id, *failure in refusals)
        return Imported(moved, tuple(map(text, not_repeated)), dead_letters)

    def queues_to_import(self, own_queues: Sequence[str]) -> dict[Source, list[str]]:
        deferred, listed = scripts.run(self._client, "imports/find_unimported", *own_queues)
        return {"deferred": list(map(text, deferred)), "queued": list(map(text, listed))}
