"""Log lines, as text or JSON. None of them holds a job's arguments or result."""

import contextlib
import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from lanework.queues.claims.values import Claim, Ending, Failure, Outcome, OutcomeDetails
from lanework.workers.failures import traceback_text

log = logging.getLogger("lanework")

_EVENTS = {
    Ending.FINISH: (logging.INFO, "finished"),
    Ending.RETRY: (logging.WARNING, "failed, will retry"),
    Ending.DEAD: (logging.ERROR, "dead letter"),
    Ending.SNOOZE: (logging.INFO, "snoozed"),
    Ending.UNKNOWN_TASK: (logging.WARNING, "cannot run here, will be offered again"),
    Ending.CRASH: (logging.WARNING, "caught in a crash, will run again"),
    Ending.REQUEUE: (logging.INFO, "requeued"),
}
_LABELLED_EVENTS: dict[str | None, tuple[int, str]] = {
    "checkpoint": (logging.INFO, "paused at a checkpoint"),
    "requeued": (logging.WARNING, "cut off, will run again"),
    "outage": (logging.WARNING, "could not reach Redis, will run again"),
}


def configure(level: str, style: str) -> None:
    """Leaves alone any handlers that the app has put on Lanework's logger or on the root."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if style == "json" else _Text())
    log.disabled = False  # An app's dictConfig disables the loggers that it does not name.
    log.setLevel(level.upper())
    if not log.handlers:
        log.addHandler(handler)
        log.propagate = False
    # So that what tasks log is seen too, in the same form.
    logging.basicConfig(level=level.upper(), handlers=[handler])


def release_own_locks() -> None:
    """An interrupt can leave this thread with a lock of `logging`, for which all others would wait."""
    internals = vars(logging)
    handlers = [reference() for reference in internals["_handlerList"][:]]
    for lock in (internals["_lock"], *(handler.lock for handler in handlers if handler and handler.lock)):
        with contextlib.suppress(RuntimeError):  # They are re-entrant, and refuse any thread but their owner.
            while True:
                lock.release()


def event(level: int, message: str, **fields: Any) -> None:
    with contextlib.suppress(Exception):  # A filter or handler of the app's must not end the process.
        log.log(level, message, extra={"fields": {k: v for k, v in fields.items() if v is not None}})


def log_outcome(claim: Claim, outcome: Outcome, *, refused: bool = False, canceled: bool = False) -> None:
    details: OutcomeDetails = outcome.details or {}
    level, message = _LABELLED_EVENTS.get(details.get("label")) or _EVENTS[outcome.ending]
    if canceled:
        level, message, details = logging.INFO, "canceled", {}
    elif outcome.ending is Ending.REQUEUE and not (outcome.microseconds or details):
        level = logging.DEBUG  # it never started
    elif refused:
        level, message = logging.WARNING, "ended after losing its claim, so nothing was recorded"
    elif "result_error" in details:
        level = logging.WARNING
    if not log.isEnabledFor(level):
        return
    failure = Failure(*details.get("failure") or ("", details.get("result_error", "")))
    event(
        level,
        message,
        task=claim.task,
        id=claim.job_id,
        lane=claim.lane,
        subject=claim.metadata.subject,
        correlation_id=claim.metadata.correlation_id,
        attempt=claim.metadata.failures + 1,
        ms=round(outcome.microseconds / 1000, 1),
        next_in=round(details["delay"] / 1000, 1) if "delay" in details else None,
        error=failure.error or None,
        detail=failure.message or None,
        traceback=traceback_text(failure) or None,
    )


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _Text(logging.Formatter):
    """Users' text is escaped, and a traceback is indented, so that neither can pass for a line of the log."""

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        traceback = self.formatException(record.exc_info) if record.exc_info else fields.pop("traceback", "")
        words = [self.formatTime(record, "%Y-%m-%d %H:%M:%S"), f"{record.levelname:<7}"]
        words.append(printable(record.getMessage()))
        for name, value in fields.items():
            shown = str(value)
            plain = shown.isprintable() and " " not in shown and '"' not in shown
            words.append(f"{name}={shown if plain else printable(json.dumps(shown, ensure_ascii=False))}")
        return "\n    ".join([" ".join(words), *map(printable, traceback.splitlines())])


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
