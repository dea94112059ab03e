"""Waiting for Redis to come back."""

import time

from lanework.workers.logs import log

RETRY_SECONDS = 0.25


class OutageLog:
    """One line when Redis goes, and one when it is back."""

    def __init__(self) -> None:
        self._since: float | None = None

    def down(self, error: Exception) -> None:
        if self._since is None:
            self._since = time.monotonic()
            log.warning("%s Waiting for it.", error)

    def up(self) -> None:
        if self._since is not None:
            log.warning("Redis is back after %.1f s.", time.monotonic() - self._since)
            self._since = None
