"""Moves rows to Redis.

Senders take no locks. Each reads a lane from its oldest row and sends in that order, a row is deleted only
once Redis has its job, and Redis knows a second send by its receipt. So any number may run, or die, at once.
"""

import logging
from collections import deque
from collections.abc import Iterable
from typing import Any

from lanework.app import App
from lanework.contrib.outbox.rows import PAGE, Row, Table
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import complete
from lanework.values.errors import ConfigError, CorruptData, LaneworkError, QueueClosed, QueueFull

log = logging.getLogger("lanework")

_CALL_BYTES = 2 * 1024 * 1024
# Time or an operator ends these, so the row keeps its place. Any other refusal is of the job itself.
_TEMPORARY = (QueueFull, QueueClosed, ConfigError)


class RowSender:
    """One pass. It remembers what Redis refused, so that nothing overtakes that row."""

    def __init__(self, app: App, table: Table) -> None:
        self._app, self._table = app, table
        self.stuck_lanes: dict[str, LaneworkError] = {}
        self._stuck_queues: dict[str, LaneworkError] = {}

    def send(self, lane_keys: Iterable[str], job_ids: Iterable[str], pages: int) -> None:
        """Send these lanes' rows and these jobs, as far as so many pages reach."""
        if self._table.sees_uncommitted():
            return
        lanes, jobs = set(lane_keys), set(job_ids)
        for _ in range(pages):
            lanes -= self.stuck_lanes.keys()
            if not lanes and not jobs:
                return
            # Never from a cursor: an older row of the lane may have been committed since the last page.
            rows = self._table.matching(lanes, jobs)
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
        calls: list[tuple[Row, Prepared[Any]]] = []
        for row in rows:
            if row.job_id in payloads:  # If not, another sender was first.
                try:
                    calls.append((row, row.prepared(payloads[row.job_id])))
                except CorruptData as error:
                    self._refused(row, error)

        sent: list[str] = []
        at_once = PAGE
        while calls:
            ids = [row.job_id for row, _ in calls[:at_once]]
            jobs, refusal = complete(self._app.producer.deliver([call for _, call in calls[:at_once]], ids))
            sent += ids[: len(jobs)]
            del calls[: len(jobs)]
            if refusal:
                self._refused(calls.pop(0)[0], refusal)
                calls = [(row, call) for row, call in calls if self.may_send(row)]
            at_once = 1 if refusal else at_once * 2  # More refusals are likely, and each wastes the rest.
        if sent:
            self._table.delete(sent)

    def _refused(self, row: Row, error: LaneworkError) -> None:
        is_temporary = isinstance(error, _TEMPORARY)
        if is_temporary and row.lane_key:
            self.stuck_lanes[row.lane_key] = error
        elif is_temporary:
            self._stuck_queues[row.queue] = error
        if not is_temporary:
            log.error("Job %s of %s is set aside in the outbox. %s", row.job_id, row.task, error)
        elif not row.refusal:
            log.warning("Job %s of %s waits in the outbox. %s", row.job_id, row.task, error)
        if not is_temporary or row.refusal != str(error):
            self._table.mark(row.job_id, str(error), not is_temporary)
