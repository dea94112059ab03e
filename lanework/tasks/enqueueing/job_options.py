"""The options of `using` that are not names, checked and put under the names that Redis's scripts read."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any

from lanework.queues.enqueue.prepared import NEEDS_FORMAT_2
from lanework.values.debounce import Debounce
from lanework.values.durations import Duration, seconds
from lanework.values.errors import ConfigError, InvalidValue, TooLarge
from lanework.values.headers import decode_headers, encode_headers
from lanework.values.names import is_job_id
from lanework.values.size_limits import check_name

_MOST_PARENTS = 1000
_NOT_WITH_DEBOUNCE = {
    "idempotency_key": ("idempotency_key", "that would drop later calls"),
    "outputs": ("job.output", "one job stands for several calls, which may each wait for something else"),
    "after": ("after", "one job stands for several calls, which may each wait for something else"),
    **{name: (name, "its debounce says when it falls due") for name in ("delay", "at")},
    **dict.fromkeys(("expires", "expires_at"), ("expires", "later calls would expire with it")),
}

Options = dict[str, Any]


def set_timing(options: Options, delay: Duration | None, at: datetime | None) -> None:
    if delay is not None and at is not None:
        raise ConfigError("Give delay or at, not both.")
    _set_time(options, "delay", "at", delay, at, "at")


def set_expiry(options: Options, expires: Duration | datetime) -> None:
    if isinstance(expires, datetime):
        _set_time(options, "expires", "expires_at", None, expires, "expires")
    else:
        _set_time(options, "expires", "expires_at", seconds(expires, "expires"), None, "expires")
    options |= NEEDS_FORMAT_2


def _set_time(
    options: Options, from_now: str, fixed: str, duration: Duration | None, moment: object, what: str
) -> None:
    """In milliseconds, under one of the two names."""
    options.pop(from_now, None)
    options.pop(fixed, None)
    if duration is not None:
        options[from_now] = round(seconds(duration, from_now, allow_zero=True) * 1000)
    elif isinstance(moment, datetime) and moment.utcoffset() is not None:
        options[fixed] = max(round(moment.timestamp() * 1000), 0)
    else:
        raise ConfigError(f"{what} must be a datetime with a time zone, such as datetime.now(UTC).")


def set_timeout(options: Options, timeout: Duration) -> None:
    options["run_timeout"] = str(max(round(seconds(timeout, "timeout") * 1000), 1))
    options |= NEEDS_FORMAT_2


def set_priority(options: Options, of_task: int) -> None:
    """The job's own wins, even if that is 0."""
    if given := options.pop("priority", of_task):
        options |= {"priority": given, **NEEDS_FORMAT_2}


def set_debounce(options: Options, debounce: Debounce, key: str) -> None:
    for stored, (option, why) in _NOT_WITH_DEBOUNCE.items():
        if stored in options:
            raise InvalidValue(f"It is debounced, so it takes no {option}: {why}.")
    max_wait = max(round(debounce.max_wait * 1000), 1) if debounce.max_wait else 0
    options |= {"debounce": [key, round(debounce.delay * 1000), max_wait], **NEEDS_FORMAT_2}


def add_headers(options: Options, headers: object) -> None:
    set_headers(options, decode_headers(options.get("headers")) | decode_headers(encode_headers(headers)))


def set_headers(options: Options, headers: dict[str, str]) -> None:
    options.pop("headers", None)
    if headers:
        options |= {"headers": encode_headers(headers), **NEEDS_FORMAT_2}


def check_can_start(options: Options) -> None:
    for due, expiry in (("delay", "expires"), ("at", "expires_at")):
        if due in options and options.get(expiry, float("inf")) <= options[due]:
            raise ConfigError(
                f"The job would expire before its {due}= lets it start. expires counts from the enqueue."
            )


def set_parents(options: Options, after: object) -> None:
    given = after if isinstance(after, Iterable) and not isinstance(after, str | bytes) else [after]
    ids = []
    for parent in islice(given, _MOST_PARENTS + 1):
        job_id = getattr(parent, "id", parent) if hasattr(parent, "result") else parent
        if not isinstance(job_id, str):
            raise InvalidValue(
                f"after takes jobs or their ids, not {type(parent).__name__}. "
                "Give it what enqueue() returned, or a batch's callback()."
            )
        if not is_job_id(check_name(job_id, "A job's id in after")):
            raise InvalidValue(f"{job_id!r} in after is not a job's id. For several, give a list.")
        ids.append(job_id)
    if len(ids) > _MOST_PARENTS:
        raise TooLarge(f"A job can wait for at most {_MOST_PARENTS:,} others. For more, use app.batch().")
    options.pop("after", None)
    if ids:
        options["after"] = ids
