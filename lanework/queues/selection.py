"""Choosing many jobs for an operator's action, and applying it to them in order."""

import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Self

from lanework.queues import controls, scripts
from lanework.queues.controls import Action
from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.records import JobInfo, Phase, Status
from lanework.queues.scripts import text
from lanework.queues.states import queue_states

_CHUNK = 200


@dataclass(frozen=True)
class Criteria:
    """A job must match one value of each that is given. An error matches with or without its module."""

    queues: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    since: timedelta | datetime | None = None
    """When a dead letter died, a job that is backing off last ran, or a job to cancel was enqueued."""


class Selection:
    """The jobs are all chosen before any is changed, so one that fails again is not met a second time.

    Their ids wait in a temporary database on disk, which sorts any number of them in little memory.
    """

    def __init__(self, link: Link, action: Action) -> None:
        self._link, self._action = link, action
        self._store = sqlite3.connect("")
        self._store.execute(
            "CREATE TABLE jobs (id PRIMARY KEY, place, moment, queue, task, error) WITHOUT ROWID"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    def __len__(self) -> int:
        return int(self._store.execute("SELECT count(*) FROM jobs").fetchone()[0])

    def __iter__(self) -> Iterator[str]:
        """The ids, in the order in which the action takes them."""
        way = "DESC" if self._action is Action.CANCEL else "ASC"
        return (row[0] for row in self._store.execute(f"SELECT id FROM jobs ORDER BY place {way}, id {way}"))

    def latest(self, how_many: int) -> list[str]:
        query = "SELECT id FROM jobs ORDER BY moment DESC, id DESC LIMIT ?"
        return [row[0] for row in self._store.execute(query, (how_many,))]

    def count_by_cause(self) -> dict[tuple[str, str, str], int]:
        """By queue, task and error."""
        rows = self._store.execute("SELECT queue, task, error, count(*) FROM jobs GROUP BY 1, 2, 3")
        return {(queue, task, error): count for queue, task, error, count in rows}

    def gather(self, criteria: Criteria, advance: Callable[[int], None] = lambda _: None) -> None:
        """`advance` is told how many more jobs have been looked at."""
        now, since = datetime.fromisoformat(text(scripts.run(self._link, "select"))), criteria.since
        earliest = "" if since is None else _stamp(now - since if isinstance(since, timedelta) else since)
        wanted = scripts.pack([criteria.queues, criteria.tasks, criteria.errors])
        # A job to cancel may move between lists while they are read, so those are found by their records.
        queues = {""} if self._action is Action.CANCEL else set(criteria.queues) or self._all_queues()
        for queue in queues:
            cursor = None
            while cursor != b"0":
                cursor, seen, rows = scripts.run(
                    self._link, "select", self._action.value, queue, cursor or 0, wanted
                )
                entries = ((*self._entry(*map(text, row[:6])), *map(text, row[6:])) for row in rows)
                self._store.executemany(
                    "INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
                    (entry for entry in entries if entry[2] >= earliest),
                )
                advance(seen)

    def apply(self) -> Iterator[tuple[int, int]]:
        """Yields for each chunk how many jobs it had, and how many of them were changed."""
        ids = iter(self)
        while chunk := list(islice(ids, _CHUNK)):
            yield len(chunk), controls.operate(self._link, self._action, chunk).count("done")

    def _all_queues(self) -> set[str]:
        """With those that an RQ tool has struck off its list of queues."""
        causes = self._link.call("SMEMBERS", Key.causes.under(self._link.prefix))
        listed = {state.name for state in queue_states(self._link)}
        return listed | {text(cause).partition("\n")[0] for cause in causes}

    def _entry(
        self, job_id: str, phase: str, lane: str, created: str, started: str, ended: str
    ) -> tuple[str, str, str]:
        """The id, its place in the order, and the moment that `since` is set against."""
        if self._action is Action.CANCEL:
            # Taken from the back, and followers first, so that canceling one job cannot start another.
            return job_id, f"{phase in (Phase.LANE, Phase.AFTER):d}{created}", created
        if self._action is Action.WAKE:
            return job_id, created, started
        # A lane's jobs ran one at a time, so they died in the lane's order, whenever they were enqueued.
        return job_id, ended if lane else created, ended


def applies_to(action: Action, job: JobInfo) -> bool:
    if action is Action.CANCEL:
        return job.status not in (Status.FINISHED, Status.CANCELED)
    return job.phase is (Phase.BACKOFF if action is Action.WAKE else Phase.DEAD)


def known_tasks(link: Link) -> set[str]:
    """Those that a worker has published, that a job has named, or that are paused."""
    keys = (Key.tasks, Key.counts, Key.paused)
    published, counted, paused = link.pipeline([("HKEYS", key.under(link.prefix)) for key in keys])
    return {
        *map(text, published),
        *(text(field).rpartition("\n")[2] for field in counted if field.startswith(b"accepted\n")),
        *(text(field).removeprefix("task:") for field in paused if field.startswith(b"task:")),
    }


def _stamp(moment: datetime) -> str:
    """As a job's record has it, so that times compare as text."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
