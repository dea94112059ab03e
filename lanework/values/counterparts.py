"""What to write in place of a name from Celery or RQ."""

from functools import partial
from typing import Never, TypeVar

C = TypeVar("C", bound=type)

_ENQUEUE = "task.enqueue(...)"
_DELAYED = "task.using(delay=...).enqueue(...)"

# By what the name was used as.
_COUNTERPARTS = {
    "Task": {
        "delay": _ENQUEUE,
        "delay_on_commit": f"{_ENQUEUE}, which waits for the commit inside Django's atomic()",
        "apply_async": f"{_ENQUEUE}, or with options {_DELAYED}",
        "apply": "task(...), which runs it here",
        **dict.fromkeys(("s", "si"), "task.prepare(...)"),
        "retry": "raise Retry(after=...)",
        "request": "lanework.current()",
    },
    "Job": {
        **dict.fromkeys(("get", "wait", "return_value"), "job.result(timeout=...)"),
        **dict.fromkeys(("state", "ready", "successful", "failed", "get_status"), "job.status()"),
        "revoke": "job.cancel()",
        "task_id": "job.id",
    },
    "argument": {"countdown": _DELAYED, "eta": "task.using(at=...).enqueue(...)"},
    "option of using": {
        "countdown": "delay=",
        "eta": "at=",
        "task_id": "idempotency_key=",
        "link": "next_task.enqueue(job.output)",
        "link_error": "on_failure= on the task",
        **dict.fromkeys(("time_limit", "soft_time_limit"), "timeout="),
    },
    "field": {"countdown": '"delay"', "eta": '"at"'},
    "option of Retry": {"countdown": "after="},
    "task option": {
        "autoretry_for": "retry_on=",
        "dont_autoretry_for": "permanent_on=",
        "expires": "task.using(expires=...)",
        "bind": "lanework.current() inside the task",
        "max_retries": "max_attempts=, which counts the first run too",
        **dict.fromkeys(("time_limit", "soft_time_limit"), "timeout="),
        **dict.fromkeys(("retry_backoff", "default_retry_delay"), "backoff=Backoff(...)"),
        "rate_limit": "limits=[app.limit(name, rate=...)]",
        "ignore_result": "result_ttl=0",
        "countdown": _DELAYED,
    },
}


def advice(name: str, used_as: str) -> str:
    """A sentence that names the counterpart, or "" if there is none."""
    counterpart = _COUNTERPARTS.get(used_as, {}).get(name)
    return f"In Lanework, use {counterpart}." if counterpart else ""


def with_advice(kind: C) -> C:
    """Has each such attribute raise with its advice. `__getattr__` would slow the class's other look-ups."""

    def refuse(name: str, _: object) -> Never:
        raise AttributeError(f"{kind.__name__} has no attribute {name!r}. {advice(name, kind.__name__)}")

    for name in _COUNTERPARTS[kind.__name__]:
        setattr(kind, name, property(partial(refuse, name)))
    return kind
