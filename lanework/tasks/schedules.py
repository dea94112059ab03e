"""Schedules. They live in rq-scheduler's store, each as a job's hash that never runs itself."""

from __future__ import annotations

import builtins
import contextlib
import hashlib
import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.jobs.records import moment
from lanework.queues.schedules.entries import Entry
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.tasks.threads import to_thread
from lanework.values import codec
from lanework.values.cron import Cron, Interval
from lanework.values.errors import ConfigError, CorruptData, InvalidValue, TooLarge
from lanework.values.size_limits import check_name

if TYPE_CHECKING:
    from lanework.app import App

Source = Literal["code", "runtime", "rq-scheduler"]

_PER_JOB_OPTIONS = ("delay", "at", "after")


@dataclass(frozen=True)
class Schedule:
    """It has an `expression` and `tz`, or else rq-scheduler's `interval` in seconds."""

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


class Schedules:
    """`app.schedules`."""

    def __init__(self, app: App) -> None:
        self._app = app

    def add(self, name: str, prepared: Prepared[Any], expression: str, tz: str = "UTC") -> None:
        """Enqueue a prepared call at each tick. This replaces an earlier schedule of that name."""
        definition = Definition.of(name, prepared, Cron(expression, tz))
        if name in self._app.crons or not definition.save(self._app.store.client, "runtime"):
            raise ConfigError(f"The schedule {name!r} is declared with @app.cron. Use another name.")

    def remove(self, name: str) -> bool:
        """Returns False if there was none. One that the code declares is back once a scheduler starts."""
        ids = (schedule_id(check_name(name, "The schedule's name")), name)
        return bool(scripts.run(self._app.store.client, "schedules/remove_schedule", *ids))

    def list(self) -> builtins.list[Schedule]:
        """By name. Of those that rq-scheduler wrote, it finds the ones among the 1,000 entries due first."""
        return sorted(map(_describe, self._app.store.entries.read_schedules()), key=lambda each: each.name)

    async def aadd(self, name: str, prepared: Prepared[Any], expression: str, tz: str = "UTC") -> None:
        await to_thread(self.add, name, prepared, expression, tz)

    async def aremove(self, name: str) -> bool:
        return await to_thread(self.remove, name)

    async def alist(self) -> builtins.list[Schedule]:
        return await to_thread(self.list)


def schedule_id(name: str) -> str:
    """RQ allows only letters, digits, '_' and '-'."""
    return f"cron-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:40]}-{_digest(name.encode())}"


@dataclass(frozen=True)
class Definition:
    """A schedule as it is stored. `version` changes with anything in it."""

    id: str
    version: str
    cron: Cron
    fields: dict[str, str | bytes]

    @classmethod
    def of(cls, name: str, prepared: Prepared[Any], cron: Cron) -> Definition:
        name = check_name(name, "The schedule's name")
        if type(prepared) is not Prepared:
            raise InvalidValue(f"A schedule takes a task.prepare(...) call, not {type(prepared).__name__}.")
        for option in _PER_JOB_OPTIONS:
            if option in prepared.options:
                raise InvalidValue(f"A schedule says when its jobs run, so its call cannot use {option}=.")
        fields: dict[str, str | bytes] = {
            "schedule": name,
            "description": name,
            "origin": prepared.queue,
            "task": prepared.task,
            "data": prepared.payload,
            "cron": cron.expression,
            "tz": cron.tz,
            "tick_lane": prepared.lane or "",
            "tick_options": json.dumps(prepared.options, sort_keys=True),
        }
        # Not the payload: a cron task has no arguments, and nothing else compares versions.
        version = _digest(scripts.pack(fields | {"data": ""}))
        return cls(schedule_id(name), version, cron, fields)

    def save(self, client: Client, source: Source, app_queues: str = "") -> bool:
        """Returns False for a runtime schedule whose name the code has taken."""
        now = scripts.run(client, "scripting/read_clock") // 1000
        due = client.call("ZSCORE", Key.schedules.under(client.prefix), self.id)
        # A tick that was missed under the old expression is made up for under the new one.
        since = int(max(min(float(due or now + 1) - 1, now), 0))
        meta = codec.encode({"cron_string": self.cron.expression, "tz": self.cron.tz})
        fields = self.fields | {"source": source, "version": self.version, "meta": meta, "app": app_queues}
        request = scripts.pack((self.id, self.cron.after(since), fields))
        return bool(scripts.run(client, "schedules/save_schedule", request, confirm=True))


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _describe(entry: Entry) -> Schedule:
    recurrence, task = entry.recurrence, text(entry.fields.get("task"))
    with contextlib.suppress(CorruptData, TooLarge):
        task = task or codec.decode_call(entry.fields.get("data", b"")).name[:200]
    sources: dict[bytes | None, Source] = {b"code": "code", b"runtime": "runtime"}
    return Schedule(
        name=entry.name,
        task=task,
        queue=entry.queue,
        expression=recurrence.expression if isinstance(recurrence, Cron) else None,
        tz=recurrence.tz if isinstance(recurrence, Cron) else None,
        interval=recurrence.seconds if isinstance(recurrence, Interval) else None,
        next_at=moment(entry.due),
        source=sources.get(entry.fields.get("source"), "rq-scheduler"),
        last_job=text(entry.fields.get("last_job")) or None,
        id=text(entry.id),
    )
