"""The alerts that are open."""

from collections.abc import Iterable
from contextlib import suppress

from lanework.queues.alerts.alert import Alert, AlertState
from lanework.queues.connection.keys import Key
from lanework.queues.scripting.replies import at, pairs, unpacked
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject


class OpenAlerts(Subject):
    def read(self) -> list[Alert]:
        (flat,) = self._pipeline([("HGETALL", Key.alerts.under(self._client.prefix))])
        return newest_first(alert for _, record in pairs(flat) if (alert := alert_of(record)))


def newest_first(alerts: Iterable[Alert]) -> list[Alert]:
    return sorted(alerts, key=lambda alert: (alert.since, alert.kind, alert.subject), reverse=True)


def alert_of(record: bytes, state: AlertState = "firing") -> Alert | None:
    with suppress(TypeError, KeyError, AttributeError, OverflowError):
        f = unpacked(record)
        kind, subject, message, owner = (
            text(f[name]) for name in (b"kind", b"subject", b"message", b"owner")
        )
        seen = at(f[b"seen"]) if b"seen" in f else None
        return Alert(kind, subject, message, owner or None, at(f[b"since"]), state, seen)
    return None
