"""Waiting for Redis to come back."""

import time

from lanework.values.errors import Unavailable
from lanework.workers.logs import log

RETRY_SECONDS = 0.25


class OutageLog:
    """One line when a wait for Redis begins, and one when it ends.

    Not every wait is an outage: a Redis that answers may still be in use by workers of an earlier release.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._is_outage = False

    def down(self, error: Exception) -> None:
        is_outage = isinstance(error, Unavailable) and error.url is not None
        if self._is_outage and not is_outage:
            self.up()
        if self._since is None or is_outage != self._is_outage:
            self._since, self._is_outage = time.monotonic(), is_outage
            log.warning("%s Waiting for it." if is_outage else "%s Waiting.", error)

    def up(self) -> None:
        if self._since is not None:
            news = "Redis is back after %.1f s." if self._is_outage else "Going on after a wait of %.1f s."
            log.warning(news, time.monotonic() - self._since)
            self._since = None
