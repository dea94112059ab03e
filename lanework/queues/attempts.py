"""Reading the record of a job's runs."""

from dataclasses import dataclass
from datetime import datetime

import msgpack

from lanework.queues import scripts
from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.records import Phase, read_info, timestamp
from lanework.queues.scripts import text


@dataclass(frozen=True)
class Attempt:
    """`ending` is finished, running, retry, dead, crash, or lapse for a worker that vanished."""

    ending: str
    worker: str
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None = None
    message: str | None = None
    traceback: str | None = None


def read_attempts(link: Link, job_id: str) -> list[Attempt]:
    (entries,) = link.pipeline([("LRANGE", Key.attempts.under(link.prefix, job_id), 0, -1)])
    info = read_info(link, job_id)
    attempts = [attempt for entry in entries if (attempt := _attempt(entry))] if type(entries) is list else []
    # A run that succeeds writes no entry: the job's own fields say it all.
    if info.phase in (Phase.FINISHED, Phase.RUNNING) and info.started_at:
        attempts.append(Attempt(info.phase.value, info.worker or "", info.started_at, info.ended_at))
    return attempts


def _attempt(entry: bytes) -> Attempt | None:
    try:
        ending, worker, started, ended, *failure = map(bytes.strip, scripts.unpack(entry))
        error, message, traceback = (text(part) or None for part in failure)
    except (ValueError, TypeError, msgpack.UnpackException):
        return None
    return Attempt(
        text(ending), text(worker), timestamp(started), timestamp(ended), error, message, traceback
    )
