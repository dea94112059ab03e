"""RQ's options for one job. Each is honoured, or refused by name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from lanework.tasks.options import Policy
from lanework.values.backoff import Backoff
from lanework.values.errors import CorruptData

_RQ_DEFAULT_TIMEOUT = 180
_FOR_EVER, _CENTURY = -1, 100 * 365 * 86400.0
_MOST_LISTED = 1000

# By RQ's field: the option that writes it, and what to use instead.
_UNSUPPORTED = {
    "success_callback_name": ("on_success", "Do that work at the end of the task, or use depends_on"),
    "failure_callback_name": ("on_failure", "Give the task on_failure=, or use @app.around_job"),
    "stopped_callback_name": ("on_stopped", "Use try and finally in the task"),
    "webhooks": ("webhooks", "Send the request from a job that uses depends_on"),
    "repeats_left": ("repeat", "Use a schedule"),
    "rate_limit_key": ("rate_limit", "Give the task limits=[app.limit(...)]"),
    "failure_ttl": ("failure_ttl", "Leave it out: a dead letter stays until it is retried or discarded"),
    "enqueue_at_front_on_retry": ("Retry(enqueue_at_front=True)", "A lane keeps a retry's place"),
    "allow_dependency_failures": ("Dependency(allow_failure=True)", "Use a batch with on_dead='continue'"),
}


@dataclass(frozen=True, init=False)
class _Intervals(Backoff):
    """The waits of RQ's Retry. As in RQ, a list that is too short repeats its first entry."""

    waits: tuple[float, ...]
    retries: int

    def __init__(self, waits: tuple[float, ...], retries: int) -> None:
        super().__init__()
        object.__setattr__(self, "waits", waits)
        object.__setattr__(self, "retries", retries)

    def delay(self, failures: int, rng: object = None) -> float:
        retries_left = max(self.retries - failures + 1, 1)
        return self.waits[max(len(self.waits) - retries_left, 0)]


@dataclass(frozen=True)
class RQOptions:
    """Kept as JSON in the job's `stock` field. None leaves a matter to the task. Times are seconds."""

    timeout: float | None = None
    result_ttl: float | None = None
    ttl: float | None = None
    retries: int | None = None
    intervals: tuple[float, ...] = ()
    refusal: str | None = None

    @classmethod
    def of(cls, fields: Mapping[str, bytes], meta: Mapping[Any, Any]) -> RQOptions:
        """Raises CorruptData for a value that RQ would not write."""
        timeout, result_ttl = (_number(fields.get(name), name, -1) for name in ("timeout", "result_ttl"))
        retries = _number(fields.get("retries_left"), "retry", 0)
        waits = [_number(each, "retry", 0) or 0 for each in listed(fields.get("retry_intervals"), "retry")]
        return cls(
            timeout=None if timeout in (0, _RQ_DEFAULT_TIMEOUT) else timeout,
            # rq-scheduler sets that only so that the one hash which all its ticks share survives.
            result_ttl=None if result_ttl == _FOR_EVER and "tick_of" in fields else result_ttl,
            ttl=_number(fields.get("ttl"), "ttl", -1),
            retries=None if retries is None else int(retries),
            intervals=tuple(waits),
            refusal=_refusal(fields, meta),
        )

    def encode(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if value not in (None, ())})

    @classmethod
    @lru_cache(maxsize=64)
    def decode(cls, encoded: bytes) -> RQOptions:
        try:
            given = json.loads(encoded)
            numbers = {n: _number(given.get(n), n, -1) for n in ("timeout", "result_ttl", "ttl")}
            retries = _number(given.get("retries"), "retry", 0)
            return cls(
                **numbers,
                retries=None if retries is None else int(retries),
                intervals=tuple(_number(each, "retry", 0) or 0 for each in given.get("intervals", ())),
                refusal=given.get("refusal") and str(given["refusal"])[:1000],
            )
        except (ValueError, TypeError, AttributeError, RecursionError, CorruptData):
            return cls(refusal="The record of the job's RQ options is damaged. Enqueue the job again.")

    def applied_to(self, policy: Policy) -> Policy:
        changes: dict[str, Any] = {}
        if self.timeout is not None:
            changes["timeout"] = self.timeout if self.timeout > 0 else None
        if self.result_ttl is not None:
            changes["result_ttl"] = self.result_ttl if self.result_ttl >= 0 else _CENTURY
        if self.ttl is not None and self.ttl > 0:
            changes["max_age"] = self.ttl
        if self.retries is not None:
            changes["max_attempts"] = self.retries + 1
            changes["backoff"] = _Intervals(self.intervals or (0,), self.retries)
        return replace(policy, **changes) if changes else policy


def listed(raw: bytes | None, option: str) -> list[Any]:
    try:
        values = json.loads(raw or b"[]")
    except (ValueError, RecursionError):
        values = None
    if type(values) is not list or len(values) > _MOST_LISTED:
        raise CorruptData(f"The job's RQ option {option} is not a list of at most {_MOST_LISTED:,} entries.")
    return values


def _number(raw: Any, option: str, least: int) -> float | None:
    try:
        if raw is None or least <= float(raw) <= _CENTURY:
            return None if raw is None else float(raw)
    except (ValueError, TypeError, OverflowError):
        pass
    raise CorruptData(f"The job's RQ option {option} is not a number in its range.")


def _refusal(fields: Mapping[str, bytes], meta: Mapping[Any, Any]) -> str | None:
    found = [
        advice
        for name, advice in _UNSUPPORTED.items()
        if fields.get(name) not in (None, b"-1" if name == "failure_ttl" else b"0")
    ]
    if "dependency_ids" in fields and fields.get("enqueue_at_front") == b"1":
        found.append(("Dependency(enqueue_at_front=True)", "Use a queue with more weight"))
    if meta.get("queue_class_name") not in (None, "rq.Queue", "rq.queue.Queue"):
        found.append(("queue_class", "Leave it out: no class is imported by a name from Redis"))
    return " ".join(f"Lanework does not support RQ's {option}. {fix}." for option, fix in found) or None
