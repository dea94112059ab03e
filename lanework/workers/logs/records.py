"""Makes log records that carry fields as attributes: Lanework's own, and those that a job's code logs."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from lanework.tasks.run import Run, control_of, running
from lanework.workers.logs.formats import with_fields
from lanework.workers.logs.kept_lines import KeptLines

log = logging.getLogger("lanework")
_kept_lines: ContextVar[KeptLines | None] = ContextVar("lanework.kept_lines", default=None)


def event(level: int, words: str, **fields: object) -> None:
    if log.isEnabledFor(level):
        emit(level, words, {name: value for name, value in fields.items() if value is not None})


def emit(
    level: int,
    words: str,
    fields: dict[str, object],
    unshown: dict[str, object] | None = None,
    error: BaseException | None = None,
    traceback: str = "",
) -> None:
    """`unshown` are attributes that the message need not repeat."""
    with contextlib.suppress(Exception):  # A filter or handler of the app's must not end the process.
        exc_info = None if error is None else (type(error), error, error.__traceback__)
        record = log.makeRecord(log.name, level, __file__, 0, with_fields(words, fields), (), exc_info)
        # Not through `extra=`, which raises if the app's record factory has set one of these names.
        vars(record).update(fields, **unshown or {}, exc_text=traceback.rstrip("\n") or None)
        log.handle(record)


def job_fields(run: Run) -> dict[str, str | None]:
    return {
        "job_id": run.job_id,
        "task": run.task,
        "subject": run.subject,
        "correlation_id": run.correlation_id,
    }


@functools.cache
def add_job_fields_to_records() -> None:
    """A record factory cannot do this: `extra={"task": ...}` raises once a factory has set that name."""
    make_record = logging.Logger.makeRecord

    @functools.wraps(make_record)
    def make_record_in_job(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, run = make_record(*args, **kwargs), running.get()
        if run and not control_of(run).is_over:
            for name, value in job_fields(run).items():
                vars(record).setdefault(name, value)
        return record

    logging.Logger.makeRecord = make_record_in_job  # type: ignore[method-assign]


def keep_lines(count: int) -> KeptLines:
    """For the rest of the current context, which must be the job's own."""
    _watch_handled_records()
    _kept_lines.set(lines := KeptLines(count))
    return lines


@functools.cache
def _watch_handled_records() -> None:
    """A line is read after the handlers have had it, so that what their filters mask stays masked."""
    call_handlers = logging.Logger.callHandlers

    @functools.wraps(call_handlers)
    def call_handlers_in_job(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)
        if (lines := _kept_lines.get()) and logger is not log:
            lines.add(record)

    logging.Logger.callHandlers = call_handlers_in_job  # type: ignore[method-assign, assignment]


def bind_for_structlog(run: Run) -> None:
    """For the rest of the current context, which must be the job's own."""
    if variables := _structlog_variables():
        variables.bind_contextvars(**_known_fields(run))


def bound_for_structlog(run: Run | None, call: Callable[..., Any]) -> Callable[..., Any]:
    """For an executor's thread, which does not inherit the job's context."""
    if not (run and (variables := _structlog_variables())):
        return call

    def bound(*args: Any, **kwargs: Any) -> Any:
        with variables.bound_contextvars(**_known_fields(run)):
            return call(*args, **kwargs)

    return bound


def _known_fields(run: Run) -> dict[str, str]:
    return {name: value for name, value in job_fields(run).items() if value is not None}


def _structlog_variables() -> Any:
    """None unless the app has imported structlog."""
    structlog = sys.modules.get("structlog")
    return structlog and getattr(structlog, "contextvars", None)
