"""Sends what a crash, an outage or a refusal left in the table."""

import threading
import time

from lanework.app import App
from lanework.contrib.outbox.rows import PAGE, Row, Table
from lanework.contrib.outbox.sender import Sender, log
from lanework.tasks.errors import LaneworkError

SECONDS = 1.0
_IDLE_SECONDS = 5.0
_REMINDER_SECONDS = 300.0
_PAGES_A_TURN = 2  # A lane that is filled as fast as it is sent must not keep the others waiting.


def relay_once(app: App, table: Table) -> list[Row]:
    """Returns some of the rows that Redis had refused before."""
    sender, position = Sender(app, table), 0
    refused: list[Row] = []
    while True:
        rows = table.after(position)
        refused += [row for row in rows if row.refusal][: PAGE - len(refused)]
        due = [row for row in rows if sender.may_send(row)]
        lanes = [row.lane_key for row in due if row.lane_key]
        sender.send(lanes, [row.job_id for row in due if not row.lane_key], _PAGES_A_TURN)
        if len(rows) < PAGE:
            return refused
        position = rows[-1].position


class Relay:
    """Works on a thread, since a database may keep it waiting. The thread ends when the nudges do."""

    def __init__(self, app: App, table: Table) -> None:
        self._app, self._table = app, table
        self._nudged = threading.Event()
        self._thread: threading.Thread | None = None
        self._reminded: dict[str, float] = {}

    def nudge(self) -> None:
        self._nudged.set()
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, name="lanework-outbox", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while self._nudged.wait(_IDLE_SECONDS):
            self._nudged.clear()
            try:
                refused = relay_once(self._app, self._table)
            except Exception as error:
                if self._is_time_for(type(error).__name__):
                    surprise = not isinstance(error, LaneworkError)
                    log.error("The outbox is not being relayed. %s", error, exc_info=surprise)
                continue
            if refused and self._is_time_for("refused"):
                count = f"{PAGE} or more" if len(refused) == PAGE else len(refused)
                oldest = refused[0]
                log.error(
                    "Refused jobs in the outbox: %s. Oldest: %s. %s", count, oldest.job_id, oldest.refusal
                )
        self._table.release()

    def _is_time_for(self, topic: str) -> bool:
        now = time.monotonic()
        if now < self._reminded.get(topic, 0):
            return False
        self._reminded[topic] = now + _REMINDER_SECONDS
        return True
