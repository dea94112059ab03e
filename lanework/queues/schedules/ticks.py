"""A scheduler's calls for its schedules: keeping those of the code declared, and firing their ticks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from lanework.queues.enqueue.prepared import new_id
from lanework.queues.schedules.entries import Entry, tick_suffix
from lanework.queues.schedules.spent_ticks import SpentTicks
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.values import codec
from lanework.values.cron import Cron, Interval

DECLARATION_SECONDS = 15
Result = Literal["fired", "moved", "gone", "skipped", "refused"]


@dataclass(frozen=True)
class Fired:
    """`detail` is the job that a skipped tick met, or why the queue refused."""

    result: Result
    detail: str = ""
    is_news: bool = True


class Ticks(Subject):
    def fire(self, entry: Entry, recurrence: Cron | Interval, now: int) -> Fired:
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
        repeat = entry.meta.get("repeat", -1)
        meta = (
            b""
            if repeat < 0
            else b"last"
            if repeat <= 1
            else codec.encode(entry.meta | {"repeat": repeat - 1})
        )
        spent = spent.adding(tick, recurrence)
        return self._send(
            entry, tick, spent.next_after(tick, recurrence), tick_suffix(tick), meta, str(spent)
        )

    def renew(self, versions: Mapping[str, str], queues: Sequence[str]) -> tuple[list[str], list[str]]:
        """Returns the ids of the schedules that must be saved again, and the names of those removed."""
        request = scripts.pack((versions, queues, DECLARATION_SECONDS * 1000))
        to_save, removed = scripts.run(self._client, "schedules/renew_schedules", request)
        return [*map(text, to_save)], [*map(text, removed)]

    def _send(
        self,
        entry: Entry,
        tick: int | str,
        next_tick: int,
        key_suffix: str = "",
        meta: bytes = b"",
        spent: str = "",
    ) -> Fired:
        created_at = entry.fields.get("created_at", b"")
        args = (entry.id, entry.score, created_at, new_id(), tick, next_tick, key_suffix, meta, spent)
        result, *details = scripts.run(self._client, "schedules/fire_schedule", *args)
        return Fired(cast(Result, text(result)), text(details[0]) if details else "", details[1:] != [0])
