"""Alerts are kept by the first shard. While that is down, the lead shard keeps the one that says so."""

from collections.abc import Iterable, Sequence

from lanework.queues.alerts.alert import Alert
from lanework.queues.alerts.alerts import BlockedLane, Finding, Notification
from lanework.queues.alerts.open_alerts import newest_first
from lanework.queues.shards.routes.route import Route, on_first, on_lead


class ShardedAlerts(Route):
    subject = "alerts"
    begin_watch, report = on_first(), on_lead()

    def blocked_lanes(self, queue: str, seconds: float) -> list[BlockedLane]:
        return [lane for each in self._each() for lane in each.blocked_lanes(queue, seconds)]

    def review(
        self, findings: Iterable[Finding], in_progress: Sequence[bytes], *, only: str = ""
    ) -> list[Notification]:
        """A shard that is no longer the lead gets no findings, so what it has open is resolved."""
        lead = self._shards.lead
        notifications = lead.store.alerts.review(findings, in_progress, only=only)
        later = [shard for shard in self._shards if shard.address > lead.address]
        for more in self._shards.answers(lambda store: store.alerts.review((), in_progress), later):
            notifications += more
        return notifications

    def mark_delivered(self, receipt: bytes) -> None:
        """If its shard is down, it is delivered again once that is back."""
        self._shards.answers(lambda store: store.alerts.mark_delivered(receipt))


class ShardedOpenAlerts(Route):
    subject = "open_alerts"

    def read(self) -> list[Alert]:
        found = {(a.kind, a.subject): a for each in reversed(self._each()) for a in each.read()}
        return newest_first(found.values())
