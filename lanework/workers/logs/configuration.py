"""Sets logging up in Lanework's own processes, around whatever the app has set up."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any, TextIO

from lanework.workers.logs import records, sentry
from lanework.workers.logs.formats import Json, Text
from lanework.workers.logs.records import add_job_fields_to_records, log


class _Fallback(logging.StreamHandler[TextIO]):
    """Writes to stderr the records that the app has not sent elsewhere."""

    def __init__(self, level: str | None, style: str) -> None:
        super().__init__(sys.stderr)
        self.options = level, style
        self.setFormatter(Json() if style == "json" else Text())

    def handle(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = log if record.name == log.name else logging.getLogger(record.name)
        while logger:
            for handler in logger.handlers:
                if handler is not self and _replaces_fallback(logger, handler, record):
                    return False
            logger = logger.parent if logger.propagate else None
        return super().handle(record)


def configure(level: str | None, style: str) -> None:
    """`level` is None unless the user gave one. Only then does it replace a level that the app has set."""
    root, fallback = logging.root, _Fallback(level, style)
    if (level and all(map(_is_default, root.handlers))) or (
        not root.handlers and root.level == logging.WARNING
    ):
        root.setLevel((level or "info").upper())
    if level or not log.level:
        log.setLevel((level or "info").upper())
    for handler in list(filter(_is_default, root.handlers)):
        root.removeHandler(handler)
    if not root.handlers or all(isinstance(each, logging.NullHandler) for each in root.handlers):
        root.addHandler(fallback)
    logging.lastResort = fallback
    for name in list(root.manager.loggerDict):
        if name.partition(".")[0] == log.name:  # dictConfig disables the loggers that it does not name.
            logging.getLogger(name).disabled = False
    add_job_fields_to_records()
    sentry.active_sdk()


@contextlib.contextmanager
def open_to_changes() -> Iterator[None]:
    """For code that may set logging up. `basicConfig` does nothing while the root has a handler."""
    fallback = logging.lastResort
    if isinstance(fallback, _Fallback):
        logging.root.removeHandler(fallback)
    try:
        yield
    finally:
        if isinstance(fallback, _Fallback):
            configure(*fallback.options)


def sole_handler() -> logging.StreamHandler[TextIO] | None:
    """Lanework's own handler, if no other code would see a record of its logger."""
    handler = logging.lastResort
    if not isinstance(handler, _Fallback) or logging.root.handlers != [handler]:
        return None
    if log.handlers or log.filters or not log.propagate or handler.filters or handler.level:
        return None
    if type(handler.formatter) not in (Text, Json) or logging.getLogRecordFactory() is not logging.LogRecord:
        return None
    # Sentry and other monitoring agents read records by replacing one of these methods.
    methods = log.makeRecord, log.handle, log.callHandlers, handler.format, handler.emit
    return handler if all(map(_is_standard, methods)) else None


def release_own_locks() -> None:
    """An interrupt can leave this thread with a lock of `logging`, for which all others would wait."""
    internals = vars(logging)
    handlers = [reference() for reference in internals["_handlerList"][:]]
    for lock in (internals["_lock"], *(handler.lock for handler in handlers if handler and handler.lock)):
        with contextlib.suppress(RuntimeError):  # They are re-entrant, and refuse any thread but their owner.
            while True:
                lock.release()


def _replaces_fallback(logger: logging.Logger, handler: logging.Handler, record: logging.LogRecord) -> bool:
    if logger in (log, logging.root):
        return not isinstance(handler, logging.NullHandler)
    # Libraries put handlers on their own loggers, as Django does to send mail. Those must not hide a line.
    is_console = getattr(handler, "stream", None) in (sys.stdout, sys.stderr)
    return is_console and record.levelno >= handler.level and bool(handler.filter(record))


def _is_standard(method: object) -> bool:
    function: Any = method.__func__ if type(method) is MethodType else None
    if type(function) is FunctionType and function.__globals__ is vars(records):
        function = vars(function)["__wrapped__"]  # records.py has wrapped it.
    return type(function) is FunctionType and function.__globals__ is vars(logging)


def _is_default(handler: logging.Handler) -> bool:
    """Lanework's, or the one that a mere `logging.info(...)` adds, which is no choice of format or place."""
    if type(handler) is not logging.StreamHandler:
        return isinstance(handler, _Fallback)
    if handler.stream is not sys.stderr or handler.level or handler.filters:
        return False
    with contextlib.suppress(ValueError):  # The format names a field that this record lacks.
        sample = logging.makeLogRecord({"levelname": "A", "name": "b", "msg": "c"})
        return type(handler.formatter) is logging.Formatter and handler.format(sample) == "A:b:c"
    return False
