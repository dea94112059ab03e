"""The alerts that are open."""

from contextlib import suppress

from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.scripts import text
from lanework.queues.views.replies import at, pairs, read, unpacked
from lanework.tasks.alert import Alert, AlertState


def open_alerts(link: Link) -> list[Alert]:
    """Newest first."""
    (flat,) = read(link, [("HGETALL", Key.alerts.under(link.prefix))])
    alerts = [alert for _, record in pairs(flat) if (alert := alert_of(record))]
    return sorted(alerts, key=lambda alert: (alert.since, alert.kind, alert.subject), reverse=True)


def alert_of(record: bytes, state: AlertState = "firing") -> Alert | None:
    with suppress(TypeError, KeyError, AttributeError, OverflowError):
        f = unpacked(record)
        kind, subject, message, owner = (
            text(f[name]) for name in (b"kind", b"subject", b"message", b"owner")
        )
        return Alert(kind, subject, message, owner or None, at(f[b"since"]), state)
    return None
