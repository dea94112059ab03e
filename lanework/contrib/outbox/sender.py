"""Moves rows to Redis.

Senders take no locks. Each reads a lane from its oldest row and sends in that order, a row is deleted only
once Redis has its job, and Redis knows a second send by its receipt. So any number may run, or die, at once.
A row that needs others is sent only once those have left the table.
"""

import logging
from collections import deque
from collections.abc import Iterable
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple

from lanework.app import App
from lanework.contrib.outbox.rows import PAGE, Row, Table
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import complete
from lanework.tasks.enqueueing.actions import carry_out, rows_needed_by
from lanework.values.errors import (
    ConfigError,
    CorruptData,
    InvalidState,
    LaneworkError,
    QueueClosed,
    QueueFull,
    Unavailable,
)

log = logging.getLogger("lanework")

_CALL_BYTES = 2 * 1024 * 1024
# A row that is further than this from what it needs is left to the relay, which starts at the oldest.
_MOST_DEPTH, _NEEDED_PAGES = 10, 3


class NeedsRow(InvalidState):
    """The row waits for an older one: its parent, its batch's opening, or a job of the batch it seals."""


class _Call(NamedTuple):
    row: Row
    prepared: Prepared[Any]
    needs: list[str]


# Time or an operator ends these, so the row keeps its place. Any other refusal is of the job itself.
_TEMPORARY = (QueueFull, QueueClosed, ConfigError, NeedsRow)


class RowSender:
    """One pass. It remembers what Redis refused, so that nothing overtakes that row."""

    def __init__(self, app: App, table: Table) -> None:
        self._app, self._table = app, table
        self.stuck_lanes: dict[str, LaneworkError] = {}
        self._stuck_queues: dict[str, LaneworkError] = {}
        self._sent: set[str] = set()
        self._depth = 0
        self._outage: Unavailable | None = None

    def __enter__(self) -> "RowSender":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """A shard that is down holds up only its own rows, so its error comes at the end of the pass."""
        if self._outage and not kind:
            raise self._outage

    def send(self, lane_keys: Iterable[str], job_ids: Iterable[str], pages: int, last: float = inf) -> None:
        """Send these lanes' rows and these jobs, for so many pages and up to the `last` position."""
        if self._table.sees_uncommitted():
            return
        lanes, jobs = set(lane_keys), set(job_ids)
        for _ in range(pages):
            lanes -= self.stuck_lanes.keys()
            if not lanes and not jobs:
                return
            # Never from a cursor: an older row of the lane may have been committed since the last page.
            rows = [row for row in self._table.matching(lanes, jobs) if row.position <= last]
            waiting = deque(row for row in rows if not row.set_aside)
            while waiting:
                self._send_some(waiting)
            if len(rows) < PAGE:
                return
            jobs.difference_update(row.job_id for row in rows)

    def may_send(self, row: Row) -> bool:
        if row.set_aside:
            return False
        # A queue can be full for one lane alone, so only rows without a lane go by their queue.
        return row.lane_key not in self.stuck_lanes if row.lane_key else row.queue not in self._stuck_queues

    def _send_some(self, waiting: deque[Row]) -> None:
        rows: list[Row] = []
        size = 0
        while waiting and size < _CALL_BYTES:
            if self.may_send(row := waiting.popleft()):
                rows.append(row)
                size += row.size
        payloads = self._table.payloads([row.job_id for row in rows]) if rows else {}
        calls: list[_Call] = []
        damaged = set()
        for row in rows:
            if row.job_id in payloads:  # If not, another sender was first.
                try:
                    calls.append(_Call(row, call := row.prepared(payloads[row.job_id]), rows_needed_by(call)))
                except CorruptData as error:
                    self._refused(row, error)
                    damaged.add(row.job_id)

        held = damaged | self._send_needed_rows(calls)
        calls = self._sendable(calls, held)
        sent: list[str] = []
        at_once = PAGE
        while calls:
            try:
                count, refusal = self._deliver(calls[:at_once])
            except Unavailable as error:
                if type(error) is not Unavailable or not self._app.store.has_shards():
                    raise
                if min(at_once, len(calls)) > 1:  # Any of these may be the cause.
                    at_once = 1
                    continue
                count, refusal, self._outage = 0, error, error
            sent += [call.row.job_id for call in calls[:count]]
            del calls[:count]
            if refusal:
                self._refused(refused := calls.pop(0).row, refusal)
                held.add(refused.job_id)
                calls = self._sendable(calls, held)
            at_once = 1 if refusal else at_once * 2  # More refusals are likely, and each wastes the rest.
        if sent:
            self._sent.update(sent)
            self._table.delete(sent)

    def _deliver(self, calls: list[_Call]) -> tuple[int, LaneworkError | None]:
        """Sends the first rows. Returns how many Redis took, and why it refused the next if it did."""
        if jobs := list(takewhile(lambda call: "action" not in call.prepared.options, calls)):
            portion, ids = [call.prepared for call in jobs], [call.row.job_id for call in jobs]
            accepted, refusal = complete(self._app.producer.deliver(portion, ids))
            return len(accepted), refusal
        try:
            complete(carry_out(self._app.store, calls[0].prepared, calls[0].row.job_id))
        except Unavailable:
            raise
        except LaneworkError as error:
            return 0, error
        return 1, None

    def _send_needed_rows(self, calls: list[_Call]) -> set[str]:
        """Sends the older rows that these need. Returns the ids of those that are still in the table."""
        own = {call.row.job_id for call in calls}
        needed, held = [*{each for call in calls for each in call.needs} - own - self._sent], set[str]()
        for start in range(0, len(needed), PAGE):
            page = needed[start : start + PAGE]
            if (rows := self._table.matching((), page)) and self._depth < _MOST_DEPTH:
                self._depth += 1
                self.send(
                    [row.lane_key for row in rows if row.lane_key], page, _NEEDED_PAGES, rows[-1].position
                )
                self._depth -= 1
                rows = self._table.matching((), page)
            held.update(row.job_id for row in rows)
        return held

    def _sendable(self, calls: list[_Call], held: set[str]) -> list[_Call]:
        """Adds those that must wait to `held`."""
        sendable = []
        for call in calls:
            missing = next((each for each in call.needs if each in held), None)
            if missing:
                self._refused(call.row, NeedsRow(f"It needs {missing}, which is still in the outbox."))
            if missing or not self.may_send(call.row):
                held.add(call.row.job_id)
            else:
                sendable.append(call)
        return sendable

    def _refused(self, row: Row, error: LaneworkError) -> None:
        if error is self._outage:
            self.stuck_lanes |= {row.lane_key: error} if row.lane_key else {}
            return
        is_temporary = isinstance(error, _TEMPORARY)
        if is_temporary and row.lane_key:
            self.stuck_lanes[row.lane_key] = error
        elif is_temporary and row.queue and not isinstance(error, NeedsRow):
            self._stuck_queues[row.queue] = error
        if not is_temporary:
            log.error("Job %s of %s is set aside in the outbox. %s", row.job_id, row.task, error)
        elif not row.refusal:
            log.warning("Job %s of %s waits in the outbox. %s", row.job_id, row.task, error)
        if not is_temporary or row.refusal != str(error):
            self._table.mark(row.job_id, str(error), not is_temporary)
