"""Opens and resolves alerts in Redis, so that each is announced once however many processes notice it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from lanework.queues.alerts.alert import Alert, AlertState
from lanework.queues.alerts.open_alerts import alert_of
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import Phase, phase_of
from lanework.queues.maintenance.maintenance import Role
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import at
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject

# A trouble that comes and goes, or that only one of two schedulers sees, stays one alert.
_LINGER_MILLISECONDS = 30_000
_SLICES_PER_CHECK = 4
_STATES: dict[bytes, AlertState] = {b"firing": "firing", b"repeating": "repeating", b"resolved": "resolved"}


@dataclass(frozen=True)
class Finding:
    """A trouble that one check saw. It becomes an alert once it has lasted for `patience` seconds."""

    kind: str
    subject: str
    message: str
    owner: str | None = None
    patience: float = 0


@dataclass(frozen=True)
class Notification:
    """An alert to announce. Redis keeps it until it is marked as delivered."""

    alert: Alert
    receipt: bytes


@dataclass(frozen=True)
class Watch:
    now: datetime
    had_scheduler: bool
    watched_elsewhere: frozenset[str]
    """Queues that another app on the same Redis looks after."""
    open_alerts: Sequence[Alert]
    has_routes: bool
    has_stuck_workers: bool


@dataclass(frozen=True)
class BlockedLane:
    name: str
    head: str
    task: str
    phase: Phase | None
    seconds: float


class Alerts(Subject):
    @operation
    def report(
        self, kind: str, subject: str, message: str, owner: str | None = None, lasts: float = 3600
    ) -> Operation[None]:
        """Raise an alert for a one-off event. It resolves `lasts` seconds after the last such report."""
        yield self._script("alerts/report", kind, subject, message, owner or "", round(lasts * 1000))

    def begin_watch(self, role: Role, queues: Sequence[str]) -> Watch:
        reply = scripts.run(self._client, "alerts/begin_watch", role, *queues)
        now, had_scheduler, others, records, has_routes, any_stuck = reply
        alerts, elsewhere = list(filter(None, map(alert_of, records))), frozenset(map(text, others))
        return Watch(at(now), bool(had_scheduler), elsewhere, alerts, bool(has_routes), bool(any_stuck))

    def blocked_lanes(self, queue: str, seconds: float) -> list[BlockedLane]:
        """Some of the lanes in which a job of this queue has waited that long behind one head."""
        for _ in range(_SLICES_PER_CHECK):
            seen_all, found = scripts.run(
                self._client, "lanes/find_blocked_lanes", queue, round(seconds * 1000)
            )
            if found or seen_all:
                break
        return [
            BlockedLane(text(lane), text(head), text(task), phase_of(phase), milliseconds / 1000)
            for lane, head, task, phase, milliseconds in found
        ]

    def review(
        self, findings: Iterable[Finding], in_progress: Sequence[bytes], *, only: str = ""
    ) -> list[Notification]:
        """Returns what the caller must now deliver, besides the receipts that it has `in_progress`.

        If the caller has looked for `only` one kind of trouble, no alert of another is resolved.
        """
        rows = [
            (f.kind, f.subject, f.message, f.owner or "", round(f.patience * 1000), _LINGER_MILLISECONDS)
            for f in findings
        ]
        notifications = []
        for receipt in sorted(
            scripts.run(self._client, "alerts/review_alerts", scripts.pack([rows, in_progress, only]))
        ):
            state, _, record = receipt.partition(b"\n")[2].partition(b"\n")
            if state in _STATES and (alert := alert_of(record, _STATES[state])):
                notifications.append(Notification(alert, receipt))
            else:
                self.mark_delivered(receipt)
        return notifications

    def mark_delivered(self, receipt: bytes) -> None:
        self._client.call("ZREM", Key.notifications.under(self._client.prefix), receipt)
