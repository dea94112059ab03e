"""A scheduler's calls for its schedules: renewing those that the code declares, and firing their ticks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from lanework.queues.enqueue.prepared import new_id
from lanework.queues.schedules.entries import Entry, tick_suffix
from lanework.queues.schedules.spent_ticks import SpentTicks
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.values.cron import NEVER, Interval, Recurrence
from lanework.values.encoding import codec
from lanework.values.errors import InvalidState

DECLARATION_SECONDS = 15


class TickResult(StrEnum):
    FIRED = "fired"
    MOVED = "moved"
    """The schedule went on to its next tick, with nothing to enqueue."""
    GONE = "gone"
    """It was fired, changed or removed since it was read."""
    SKIPPED = "skipped"
    REFUSED = "refused"


@dataclass(frozen=True)
class Fired:
    """`detail` is the job that a skipped tick met, or why the queue refused."""

    result: TickResult
    detail: str = ""
    is_news: bool = True
    """False for a refusal that has been reported already."""


class Destination(NamedTuple):
    job_id: str
    elsewhere: tuple[int, ...] = ()
    """What fire_schedule.lua takes for a job that belongs on another shard."""


class Ticks(Subject):
    def fire(self, entry: Entry, recurrence: Recurrence, now: int) -> Fired:
        """Enqueue the latest tick of a schedule that is due, unless another scheduler just has."""
        due, spent = int(min(max(entry.due, 0), now)), SpentTicks.parse(entry.fields.get("fired", b""))
        if "rewound" in entry.fields:
            # The clock stepped back at `due`. An interval keeps to the times at which it was ticking.
            was_due = number(entry.fields["rewound"])
            since = recurrence.latest(was_due, due) if isinstance(recurrence, Interval) else due
            return self._send(entry, "", spent.next_after(since, recurrence))
        tick = recurrence.latest(due, now)
        if tick in spent:
            return self._send(entry, "", spent.next_after(tick, recurrence))
        spent = spent.adding(tick, recurrence)
        next_tick = spent.next_after(tick, recurrence)
        meta = b"last" if next_tick == NEVER else _meta_after_tick(entry)
        return self._send(entry, tick, next_tick, tick_suffix(tick), meta, str(spent))

    def fire_now(self, entry: Entry, now: int) -> str:
        """Enqueue one job besides the ticks, and return its id."""
        destination = self._destination(entry)
        fired = self._send(entry, now, "", f"@{destination.job_id[-20:]}", destination=destination)
        if fired.result is TickResult.REFUSED:
            raise InvalidState(f"Schedule {entry.name!r} did not run: its queue is {fired.detail}.")
        if fired.result is not TickResult.FIRED:
            raise InvalidState(f"Schedule {entry.name!r} has just ticked or changed. Try again.")
        return destination.job_id

    def renew(self, versions: Mapping[str, str], queues: Sequence[str]) -> tuple[list[str], list[str]]:
        """Returns the ids of the schedules that must be saved again, and the names of those removed."""
        request = scripts.pack((versions, queues, DECLARATION_SECONDS * 1000))
        to_save, removed = scripts.run(self._client, "schedules/renew_schedules", request)
        return [*map(text, to_save)], [*map(text, removed)]

    def _destination(self, entry: Entry) -> Destination:
        return Destination(new_id())

    def _send(
        self,
        entry: Entry,
        tick: int | str,
        next_tick: int | str,
        key_suffix: str = "",
        meta: bytes = b"",
        spent: str = "",
        destination: Destination | None = None,
    ) -> Fired:
        created_at, (job_id, elsewhere) = (
            entry.fields.get("created_at", b""),
            destination or self._destination(entry),
        )
        args = entry.id, entry.score, created_at, job_id, tick, next_tick, key_suffix, meta, spent, *elsewhere
        result, *details = scripts.run(self._client, "schedules/fire_schedule", *args)
        return Fired(TickResult(text(result)), text(details[0]) if details else "", details[1:] != [0])


def _meta_after_tick(entry: Entry) -> bytes:
    """Counts down rq-scheduler's `repeat`. Empty leaves the meta as it is, and "last" ends the schedule."""
    repeat = entry.meta.get("repeat", -1)
    if repeat < 0:
        return b""
    return b"last" if repeat <= 1 else codec.encode(entry.meta | {"repeat": repeat - 1})
