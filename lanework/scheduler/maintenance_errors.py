"""Keeps an error in one piece of maintenance from stopping the rest, and tells of it without a flood."""

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic

from lanework.queues.store import Store
from lanework.values.errors import ConfigError, Unavailable
from lanework.workers.logs import log

_LOG_SECONDS = 600.0
_ALERT_SECONDS, _ALERT_LASTS_SECONDS = 5.0, 30.0
_NEVER = float("-inf")
_REDIS_CODE = re.compile(r"(WRONGTYPE|NOPERM|OOM|BUSY|MISCONF)\b")


@dataclass
class _Trouble:
    failures: int = 0
    """In a row."""
    logged_at: float = _NEVER
    alerted_at: float = _NEVER
    log_recovery: bool = False


class MaintenanceErrors:
    def __init__(self, store: Store, alerted: Store) -> None:
        self._store, self._alerted = store, alerted
        self._troubles: dict[str, _Trouble] = {}

    def guard(self, name: str, work: Callable[[], object]) -> object:
        """Returns what `work` does, or None if it fails. Raises only if Redis cannot be used at all."""
        try:
            result = work()
        except Exception as error:
            self._failed(name, error)
            return None
        self.clear([name])
        return result

    def clear(self, names: Iterable[str]) -> None:
        for name in names:
            if trouble := self._troubles.get(name):
                if trouble.log_recovery:
                    log.info("Maintenance (%s) works again.", name)
                trouble.failures, trouble.log_recovery = 0, False

    def _failed(self, name: str, error: Exception) -> None:
        if isinstance(error, Unavailable | ConfigError):
            self._store.maintenance.check_redis()
        trouble, now = self._troubles.setdefault(name, _Trouble()), monotonic()
        trouble.failures += 1
        if isinstance(error, Unavailable) and trouble.failures == 1:  # An outage may just have ended.
            return
        if now - trouble.logged_at >= _LOG_SECONDS:
            trouble.logged_at, trouble.log_recovery = now, True
            log.error("Maintenance (%s) failed, and will be tried again.", name, exc_info=error)
        if now - trouble.alerted_at >= _ALERT_SECONDS:
            trouble.alerted_at = now
            # An alert never has an error's own text, which may hold a secret.
            kind = code[1] if (code := _REDIS_CODE.match(str(error))) else type(error).__name__
            message = (
                f"Maintenance ({name}) fails with {kind}, and keeps being tried. "
                "The log of the scheduler, or of the worker that does its maintenance, has the error."
            )
            with contextlib.suppress(Exception):  # The alerts may be what is damaged, and the log has it.
                self._alerted.alerts.report("maintenance_failed", name, message, None, _ALERT_LASTS_SECONDS)
