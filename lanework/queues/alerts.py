"""Opens and resolves alerts in Redis, so that each is announced once however many processes notice it."""

from lanework.queues import scripts
from lanework.queues.link import Link

_EVENT_MILLISECONDS = 3_600_000


def report(link: Link, kind: str, subject: str, message: str, owner: str | None = None) -> None:
    """Raise an alert for a one-off event. It resolves an hour after the last report of its kind and subject."""
    scripts.run(link, "report", kind, subject, message, owner or "", _EVENT_MILLISECONDS)
