"""Sends what a crash, an outage or a refusal left in the table."""

import threading
import time
from collections.abc import Iterator

from lanework.app import App
from lanework.contrib.outbox.rows import PAGE, Row, Table
from lanework.contrib.outbox.sender import RowSender, log
from lanework.queues.alerts.alerts import Finding
from lanework.values.errors import LaneworkError

SECONDS = 1.0
_IDLE_SECONDS = 5.0
_PATIENCE = 60.0
_PAGES_PER_LANE = 2  # A lane that is filled as fast as it is sent must not keep the others waiting.


def relay_once(app: App, table: Table) -> list[Row]:
    """Returns some of the rows that Redis had refused before this pass."""
    refused: list[Row] = []
    position = 0
    with RowSender(app, table) as sender:
        while True:
            rows = table.after(position)
            refused += [row for row in rows if row.refusal][: PAGE - len(refused)]
            due = [row for row in rows if sender.may_send(row)]
            lanes = [row.lane_key for row in due if row.lane_key]
            sender.send(lanes, [row.job_id for row in due if not row.lane_key], _PAGES_PER_LANE)
            if len(rows) < PAGE:
                return refused
            position = rows[-1].position


class Relay:
    """Works on a thread, since a database may keep it waiting. The thread ends once nothing wakes it."""

    def __init__(self, app: App, table: Table, name: str) -> None:
        self._app, self._table, self._name = app, table, name
        self._woken = threading.Event()
        self._thread: threading.Thread | None = None
        self._refused: list[Row] = []
        self._failure: str | None = None
        self._passed_at = 0.0

    def wake(self) -> None:
        self._woken.set()
        if not (self._thread and self._thread.is_alive()):
            self._passed_at = time.monotonic()
            self._thread = threading.Thread(target=self._run, name="lanework-outbox", daemon=True)
            self._thread.start()

    def findings(self) -> Iterator[Finding]:
        """They name no refusal or error, whose text may hold a key or a host."""
        if self._failure or (self._thread and time.monotonic() - self._passed_at > _PATIENCE):
            message = f"The outbox of database {self._name} is not being relayed, so committed jobs may wait."
            yield Finding(
                "outbox_stalled", self._name, f"{message} See the scheduler's log.", None, _PATIENCE
            )
        if rows := self._refused:
            set_aside = [row for row in rows if row.set_aside]
            count, first = f"{PAGE} or more" if len(rows) == PAGE else len(rows), (set_aside or rows)[0]
            message = (
                f"Redis has refused {count} of the jobs in the outbox of database {self._name}, such as "
                f"{first.job_id} of {first.task}. Each row holds its reason."
            )
            yield Finding("outbox_refused", self._name, message, None, 0 if set_aside else _PATIENCE)

    def _run(self) -> None:
        while self._woken.wait(_IDLE_SECONDS):
            self._woken.clear()
            try:
                self._refused, self._failure = relay_once(self._app, self._table), None
            except Exception as error:
                if self._failure != type(error).__name__:
                    surprise = not isinstance(error, LaneworkError)
                    log.error("The outbox is not being relayed. %s", error, exc_info=surprise)
                self._failure = type(error).__name__
            self._passed_at = time.monotonic()
        self._table.release()
