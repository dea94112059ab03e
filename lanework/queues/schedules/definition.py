"""A schedule of Lanework's own, in the form in which it is stored."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from lanework.queues.enqueue.prepared import NEEDS_FORMAT_2, Prepared
from lanework.queues.scripting import scripts
from lanework.values.cron import Cron, Every
from lanework.values.errors import InvalidValue
from lanework.values.size_limits import check_name

_PER_JOB_OPTIONS = ("delay", "at", "after")


def schedule_id(name: str) -> str:
    """RQ allows only letters, digits, '_' and '-'."""
    return f"cron-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:40]}-{_digest(name.encode())}"


@dataclass(frozen=True)
class Definition:
    """`version` changes with anything in it."""

    id: str
    version: str
    cron: Cron | Every
    fields: dict[str, str | bytes]

    @classmethod
    def of(cls, name: str, prepared: Prepared[Any], cron: Cron | Every) -> Definition:
        name = check_name(name, "The schedule's name")
        if type(prepared) is not Prepared:
            raise InvalidValue(f"A schedule takes a task.prepare(...) call, not {type(prepared).__name__}.")
        if "outputs" in prepared.options:
            raise InvalidValue("A schedule's call cannot take job.output, which is kept only for a time.")
        for option in _PER_JOB_OPTIONS:
            if option in prepared.options:
                raise InvalidValue(f"A schedule says when its jobs run, so its call cannot use {option}=.")
        if "expires_at" in prepared.options:
            raise InvalidValue("A schedule's call cannot expire at a fixed time. Give expires= a duration.")
        options = prepared.options | NEEDS_FORMAT_2 if isinstance(cron, Every) else prepared.options
        fields: dict[str, str | bytes] = {
            "schedule": name,
            "description": name,
            "origin": prepared.queue,
            "task": prepared.task,
            "data": prepared.payload,
            "cron": cron.expression,
            "tz": cron.tz,
            "tick_lane": prepared.lane or "",
            "tick_options": json.dumps(options, sort_keys=True),
        }
        # Not the payload: a cron task has no arguments, and nothing else compares versions.
        version = _digest(scripts.pack(fields | {"data": ""}))
        return cls(schedule_id(name), version, cron, fields)


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
