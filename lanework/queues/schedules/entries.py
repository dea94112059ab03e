"""Reading rq-scheduler's store. An entry is a schedule, or a job that is to run once."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

from lanework.queues.connection.keys import Key
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject
from lanework.values import codec
from lanework.values.cron import Cron, Interval
from lanework.values.errors import ConfigError, CorruptData, TooLarge

_LONGEST_INTERVAL = 10**10


@dataclass(frozen=True)
class Entry:
    id: bytes
    score: bytes
    fields: Mapping[str, bytes]

    @property
    def due(self) -> float:
        return float(self.score)

    @property
    def name(self) -> str:
        return text(self.fields.get("schedule", self.id))

    @property
    def queue(self) -> str:
        return text(self.fields.get("origin"))

    @cached_property
    def meta(self) -> dict[Any, Any]:
        with contextlib.suppress(CorruptData, TooLarge):
            if type(meta := codec.decode(self.fields.get("meta", b""))) is dict:
                return meta
        return {}

    @cached_property
    def recurrence(self) -> Cron | Interval | None:
        """None also for one that cannot be read. It goes to its queue, where adoption says what is wrong."""
        with contextlib.suppress(ConfigError):
            return recurrence_of(self.fields, self.meta)
        return None

    @property
    def asks_to_repeat(self) -> bool:
        """Also where Lanework cannot fire it, as it may be the pickled schedule of an old RQ app."""
        names = ("interval", "cron_string")
        if self.meta:
            return any(map(self.meta.get, names))
        return any(name.encode() in self.fields.get("meta", b"") for name in names)


def recurrence_of(fields: Mapping[str, bytes], meta: Mapping[Any, Any]) -> Cron | Interval | None:
    if "cron" in fields:
        return Cron(text(fields["cron"]), text(fields.get("tz")))
    interval, expression = meta.get("interval"), meta.get("cron_string")
    if (interval or expression) and type(meta.get("repeat", 0)) is not int:
        raise ConfigError("rq-scheduler's repeat must be a whole number.")
    if interval:
        if type(interval) is not int or not 0 < interval < _LONGEST_INTERVAL:
            raise ConfigError("rq-scheduler's interval must be a positive number of seconds.")
        return Interval(interval)
    if not expression:
        return None
    if meta.get("use_local_timezone") and "tz" not in meta:
        raise ConfigError(
            "rq-scheduler's use_local_timezone does not say which zone is meant. "
            'Name it as well: meta={"tz": "Europe/Warsaw"}.'
        )
    cron = Cron(expression, meta.get("tz", "UTC"))
    if len(cron.expression.split()) > 5:  # rq-scheduler takes a sixth field for the year
        raise ConfigError("rq-scheduler's cron_string must have five fields, with no year or seconds.")
    return cron


def tick_suffix(tick: int) -> str:
    """Added to a tick's idempotency key. Without it, each tick would be a duplicate of the first."""
    return datetime.fromtimestamp(tick, UTC).strftime("@%Y-%m-%dT%H:%M:%SZ")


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


class Entries(Subject):
    def read_due(self, offset: int, queues: Sequence[str]) -> Page:
        """Keeps to `queues` and those that have a Lanework worker. Ties go by the time of creation."""
        return self._read("due", offset, queues)

    def read_schedules(self) -> list[Entry]:
        """All that Lanework wrote. rq-scheduler's have no index, so only the entries due first are searched."""
        pages = [self._read("first", 0), self._read("own", 0)]
        while pages[-1].cursor:
            pages.append(self._read("own", pages[-1].cursor))
        found = {entry.id: entry for page in pages for entry in page.entries}
        return [entry for entry in found.values() if entry.recurrence]

    def one_off_jobs(self) -> Iterator[OneOffJob]:
        """Every entry that is to run once. One may come twice, if the store changes meanwhile."""
        cursor = None
        while cursor != b"0":
            now, cursor, rows = scripts.unpack(
                scripts.run(self._client, "schedules/read_stored_jobs", cursor or 0)
            )
            for job_id, score, queue, meta in rows:
                if meta is False:
                    meta = (
                        self._client.call(
                            "HGET", Key.job.under(self._client.prefix).encode() + job_id, "meta"
                        )
                        or b""
                    )
                if not Entry(job_id, score, {"meta": meta}).asks_to_repeat:
                    yield OneOffJob(text(job_id), text(queue), float(score) - now / 1000)

    def enqueue_due(self, entries: Sequence[Entry]) -> int:
        """Queue due jobs that run once. Returns how many left the store."""
        args = [part for entry in entries for part in (entry.id, entry.score)]
        return int(scripts.run(self._client, "schedules/enqueue_due_entries", *args)) if args else 0

    def _read(self, which: Literal["due", "first", "own"], start: int, queues: Sequence[str] = ()) -> Page:
        reply = scripts.run(self._client, "schedules/read_schedules", which, start, json.dumps([*queues]))
        now, looked_at, has_more, cursor, rows = scripts.unpack(reply)
        entries = [Entry(entry_id, score, named(fields)) for entry_id, score, fields in rows]
        entries.sort(key=lambda entry: (entry.due, entry.fields.get("created_at", b"")))
        return Page(now // 1000, looked_at, has_more, int(cursor), entries)


def named(fields: dict[bytes, bytes] | list[Any]) -> dict[str, bytes]:
    """Lua packs an empty table as a list."""
    return {name.decode(): value for name, value in dict(fields).items()}
