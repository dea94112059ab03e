"""Reading the record of a job's runs. history/_attempts.lua describes what is stored."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import chain, zip_longest
from typing import Any

import msgpack

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import Phase, timestamp
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

PART_SEPARATOR = "\x1f"
"""Stands between a traceback's messages and its frames, on their way to Redis."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_GARBAGE = (ValueError, TypeError, AttributeError, LookupError, OverflowError, msgpack.UnpackException)
_LOST_FRAMES = b"\n  [These frames are no longer in Redis.]\n"
_ENDING_DESCRIPTIONS = {
    "retry": "failed",
    "dead": "failed for good",
    "split": "failed with its chunk",
    "crash": "crashed",
    "lapse": "lost its worker",
    "snooze": "snoozed",
    "wait": "stopped to wait",
    "checkpoint": "stopped at a checkpoint",
    "outage": "met an outage",
    "requeued": "was cut off",
    "canceled": "was canceled",
}


@dataclass(frozen=True)
class Attempt:
    """One run of a job, or several in a row that ended alike without an error.

    `ending` is finished or running; retry, dead, crash, split for a chunk that failed, or lapse for a worker
    that vanished. For a run that did not fail it is snooze, wait, checkpoint, requeued, outage or canceled,
    and `message` says why it ended.
    """

    ending: str
    worker: str
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None = None
    message: str | None = None
    traceback: str | None = None
    runs: int = 1
    """With more than one, `worker` and `started_at` are those of the first, and `ended_at` of the last."""

    @property
    def description(self) -> str:
        """The ending in words."""
        return _ENDING_DESCRIPTIONS.get(self.ending, self.ending)


@dataclass(frozen=True)
class _Entry:
    """An attempt whose traceback has yet to be joined with its frames."""

    attempt: Attempt
    messages: Sequence[bytes] = ()
    digest: bytes | None = None

    def joined(self, frames: Mapping[bytes, bytes]) -> Attempt:
        between = [_LOST_FRAMES] * (len(self.messages) - 1)
        if self.digest and self.digest in frames:
            between = frames[self.digest].split(PART_SEPARATOR.encode())
        whole = b"".join(chain.from_iterable(zip_longest(self.messages, between, fillvalue=b"")))
        return replace(self.attempt, traceback=_tidy(whole))


class Attempts(Subject):
    def __init__(self, client: Client, jobs: Jobs) -> None:
        super().__init__(client)
        self._jobs = jobs

    @operation
    def read(self, job_id: str) -> Operation[list[Attempt]]:
        prefix = self._client.prefix
        (stored,) = yield from self._pipeline.requests(
            [("LRANGE", Key.attempts.under(prefix, job_id), 0, -1)]
        )
        entries = list(_newest_first(stored or ()))
        digests = list({entry.digest for entry in entries if entry.digest})
        found = yield from self._pipeline.requests(
            [("HGET", Key.tracebacks.under(prefix), each) for each in digests]
        )
        frames = {digest: each for digest, each in zip(digests, found, strict=True) if each is not None}
        attempts = [entry.joined(frames) for entry in reversed(entries)]
        info = yield from self._jobs.info.requests(job_id)
        # A run that succeeds writes no entry: the job's own fields say it all.
        if info.phase in (Phase.FINISHED, Phase.RUNNING) and info.started_at:
            attempts.append(Attempt(info.phase.value, info.worker or "", info.started_at, info.ended_at))
        return attempts


def numbered(attempts: Sequence[Attempt]) -> list[tuple[int, Attempt]]:
    """Each attempt with the number of its first run."""
    rows, first = [], 1
    for attempt in attempts:
        rows.append((first, attempt))
        first += attempt.runs
    return rows


def _newest_first(stored: Sequence[bytes]) -> Iterator[_Entry]:
    later_worker, later_text = b"", b""
    for packed in reversed(stored):
        with contextlib.suppress(*_GARBAGE):
            fields = scripts.unpack(packed)
            if type(fields[1]) is bytes:
                yield _format_1_entry(*fields)
                continue
            ending, started, ended, runs, worker, said = fields[:6]
            later_worker = later_worker if worker is False else worker
            later_text = said or later_text
            error, message, parts, digest = scripts.unpack(later_text)
            attempt = Attempt(
                text(ending),
                text(later_worker),
                moment(started),
                moment(ended),
                _tidy(error),
                _tidy(message),
                runs=number(runs) or 1,
            )
            messages = [part if type(part) is bytes else message.join(part) for part in parts]
            yield _Entry(attempt, messages, digest if type(digest) is bytes else None)


def _format_1_entry(*fields: Any) -> _Entry:
    ending, worker, started, ended, error, message, traceback = map(bytes.strip, fields)
    times = timestamp(started), timestamp(ended)
    return _Entry(Attempt(text(ending), text(worker), *times, _tidy(error), _tidy(message)), [traceback])


def _tidy(raw: bytes) -> str | None:
    return text(raw.strip()) or None


def moment(microseconds: int) -> datetime | None:
    return _EPOCH + timedelta(microseconds=microseconds) if microseconds else None
