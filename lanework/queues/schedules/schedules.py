"""Reading and changing rq-scheduler's store. A schedule there is a job's hash that never runs itself."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import moment
from lanework.queues.operations import Operation, complete, operation
from lanework.queues.schedules.definition import Definition, schedule_id
from lanework.queues.schedules.entries import Entry, Source, named
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import unpacked
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.values.cron import Cron, Every, Interval, RQCron
from lanework.values.encoding import codec
from lanework.values.errors import CorruptData, InvalidValue, TooLarge


@dataclass(frozen=True)
class ScheduleRun:
    job_id: str
    tick: datetime | None
    ending: str
    """Is "finished", "dead" or "canceled", or empty until then."""


@dataclass(frozen=True)
class Schedule:
    """It has an `expression` and `tz`, or else an `interval` in seconds.

    `tz` is "local" for one of rq-scheduler's that names no zone, and so goes by the scheduler's.
    """

    name: str
    task: str
    queue: str
    expression: str | None
    tz: str | None
    interval: int | None
    next_at: datetime | None
    source: Source
    last_job: str | None
    id: str
    """Its id in rq-scheduler's API."""
    paused: bool = False
    runs: tuple[ScheduleRun, ...] = ()
    """The last ten, newest first."""


class Page(NamedTuple):
    now: int
    """Seconds on Redis's clock."""
    looked_at: int
    has_more: bool
    cursor: int
    entries: list[Entry]


class OneOffJob(NamedTuple):
    id: str
    queue: str
    due_in: float
    """Seconds."""


class StoredSchedules(Subject):
    def read_due(self, offset: int, queues: Sequence[str]) -> Page:
        """Keeps to `queues` and those that have a Lanework worker. Ties go by the time of creation."""
        return complete(self._read("due", offset, queues))

    @operation
    def read_all(self) -> Operation[list[Schedule]]:
        """By name. rq-scheduler's own have no index, so only the entries due first are searched for them."""
        return sorted(map(_describe, (yield from self._recurring())), key=lambda each: each.name)

    def find(self, name: str) -> Entry:
        """`name` may also be the id of one of rq-scheduler's."""
        for entry in complete(self._recurring()):
            if name in (entry.name, entry.schedule_id):
                return entry
        raise InvalidValue(f"There is no schedule {name!r}.")

    def switch(self, action: Literal["pause", "resume"], name: str) -> None:
        """The ticks that fall in a pause are not made up for."""
        scripts.run(self._client, "schedules/pause_schedule", self.find(name).id, action)

    def _recurring(self) -> Operation[list[Entry]]:
        pages = [(yield from self._read("first", 0)), (yield from self._read("own", 0))]
        while pages[-1].cursor:
            pages.append((yield from self._read("own", pages[-1].cursor)))
        return [*{entry.id: entry for page in pages for entry in page.entries if entry.recurrence}.values()]

    @operation
    def save(self, definition: Definition, source: Source, app_queues: Sequence[str] = ()) -> Operation[bool]:
        """Returns False for a runtime schedule whose name the code has taken."""
        cron, now = definition.cron, (yield self._script("scripting/read_clock")) // 1000
        due = yield self._command("ZSCORE", Key.schedules.under(self._client.prefix), definition.id)
        # A tick that was missed under the old expression is made up for under the new one.
        since = int(max(min(float(due or now + 1) - 1, now), 0))
        if isinstance(cron, Every):
            meta: dict[str, object] = {"interval": cron.seconds}
        else:
            meta = {"cron_string": cron.written or cron.expression, "tz": cron.tz}
        fields = definition.fields | {
            "source": source,
            "version": definition.version,
            "meta": codec.encode(meta),
            "app": "\n".join(app_queues),
        }
        request = scripts.pack((definition.id, cron.after(since), fields))
        return bool((yield self._script("schedules/save_schedule", request, confirm=True)))

    @operation
    def remove(self, name: str) -> Operation[bool]:
        """`name` may also be the id of one of rq-scheduler's. Returns False if there was none."""
        return bool((yield self._script("schedules/remove_schedule", schedule_id(name), name)))

    def one_off_jobs(self) -> Iterator[OneOffJob]:
        """Every entry that is to run once. One may come twice, if the store changes meanwhile."""
        cursor = None
        while cursor != b"0":
            reply = scripts.run(self._client, "schedules/read_stored_jobs", cursor or 0)
            now, cursor, rows = scripts.unpack(reply)
            for job_id, score, queue, meta in rows:
                if meta is False:  # It was too large to send with the rest.
                    key = Key.job.under(self._client.prefix).encode() + job_id
                    meta = self._client.call("HGET", key, "meta") or b""
                if not Entry(job_id, score, {"meta": meta}).asks_to_repeat:
                    yield OneOffJob(text(job_id), text(queue), float(score) - now / 1000)

    def enqueue_due(self, entries: Sequence[Entry]) -> int:
        """Queue due jobs that run once. Returns how many left the store."""
        args = [part for entry in entries for part in (entry.id, entry.score)]
        return int(scripts.run(self._client, "schedules/enqueue_due_entries", *args)) if args else 0

    def _read(
        self, which: Literal["due", "first", "own"], start: int, queues: Sequence[str] = ()
    ) -> Operation[Page]:
        reply = yield self._script("schedules/read_schedules", which, start, json.dumps([*queues]))
        now, looked_at, has_more, cursor, rows = scripts.unpack(reply)
        entries = [Entry(entry_id, score, named(fields)) for entry_id, score, fields in rows]
        entries.sort(key=lambda entry: (entry.due, entry.fields.get("created_at", b"")))
        return Page(now // 1000, looked_at, has_more, int(cursor), entries)


def _describe(entry: Entry) -> Schedule:
    recurrence, task = entry.recurrence, entry.task
    with contextlib.suppress(CorruptData, TooLarge):
        task = task or codec.decode_call(entry.fields.get("data", b"")).name[:200]
    expression = tz = None
    if isinstance(recurrence, Cron | RQCron):
        written = entry.meta.get("cron_string")
        expression, tz = written if type(written) is str else recurrence.expression, recurrence.tz or "local"
    return Schedule(
        name=entry.name,
        task=task,
        queue=entry.queue,
        expression=expression,
        tz=tz,
        interval=recurrence.seconds if isinstance(recurrence, Every | Interval) else None,
        next_at=moment(entry.due),
        source=entry.source,
        last_job=text(entry.fields.get("last_job")) or None,
        id=entry.schedule_id,
        paused="paused" in entry.fields,
        runs=_runs(entry.fields.get("runs")),
    )


def _runs(packed: bytes | None) -> tuple[ScheduleRun, ...]:
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        return tuple(
            ScheduleRun(text(i), moment(number(at)), text(ending)) for i, at, ending in unpacked(packed)
        )
    return ()
