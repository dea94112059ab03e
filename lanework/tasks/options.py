"""The options of a task and of a queue, checked once where they are declared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, TypedDict, TypeVar

from lanework.tasks.limit import Limit
from lanework.values.backoff import Backoff
from lanework.values.checks import of_type, one_of, positive, priority, refuse_unknown
from lanework.values.control_flow import Retry
from lanework.values.debounce import Debounce
from lanework.values.durations import Duration, seconds
from lanework.values.errors import ConfigError
from lanework.values.failure import Failure
from lanework.values.names import plain_name, task_name

T = TypeVar("T")

DAY = 86400.0
_LARGEST_CHUNK = 1000
_MOST_LOG_LINES = 100
ErrorTypes = type[BaseException] | Sequence[type[BaseException]]


class FailureHandler(Protocol):
    """A task that takes a Failure."""

    name: str

    def __call__(self, failure: Failure, /) -> Any: ...


TEMPLATED = ("lane", "idempotency_key", "subject", "tenant")


class TaskOptions(TypedDict, total=False):
    """What `@app.task(...)` takes."""

    name: str
    aliases: Sequence[str]
    queue: str
    max_attempts: int | None
    max_age: Duration | None
    backoff: Backoff
    timeout: Duration | None
    stop_grace: Duration
    run_budget: Duration
    isolated: bool
    permanent_on: ErrorTypes
    retry_on: ErrorTypes | None
    at_most_once: bool
    limits: Sequence[Limit]
    on_dead: Literal["hold", "continue"]
    on_failure: FailureHandler | str | None
    on_conflict: Literal["raise", "keep"]
    result_ttl: Duration
    idempotency_ttl: Duration
    keep_log_lines: int
    owner: str
    priority: int
    debounce: Debounce | None
    lane: str | None
    idempotency_key: str | None
    subject: str | None
    tenant: str | None


@dataclass(frozen=True)
class Chunking:
    """Made by `app.chunked`. `wait` is in seconds."""

    size: int
    wait: float

    @classmethod
    def of(cls, size: int, wait: Duration) -> Chunking:
        if (positive(of_type(size, int, "size"), "size") or 0) > _LARGEST_CHUNK:
            raise ConfigError(
                f"size can be at most {_LARGEST_CHUNK:,}, since Redis starts a chunk in one step."
            )
        return cls(size, seconds(wait, "wait", allow_zero=True))

    def check(self, options: TaskOptions, max_age: float | None) -> None:
        if max_age is not None and max_age <= self.wait:
            raise ConfigError(
                f"max_age is {max_age:g} s, so a job could grow too old while it waits {self.wait:g} s for "
                "its chunk. Make max_age longer than wait."
            )
        if options.get("debounce"):
            raise ConfigError("A chunked task cannot be debounced, since it must be given every item.")
        if options.get("at_most_once"):
            raise ConfigError(
                "A chunked task cannot be at_most_once, since a chunk that fails is run again in parts."
            )


@dataclass(frozen=True)
class Policy:
    """How a worker treats a task's jobs, whoever enqueued them. Times are seconds."""

    aliases: tuple[str, ...] = ()
    max_attempts: int | None = 20
    max_age: float | None = None
    backoff: Backoff = Backoff()  # noqa: RUF009  (it is frozen)
    timeout: float | None = 180.0
    stop_grace: float = 10.0
    run_budget: float = 20.0
    isolated: bool = False
    permanent_on: tuple[type[BaseException], ...] = ()
    retry_on: tuple[type[BaseException], ...] | None = None
    """None for all."""
    at_most_once: bool = False
    limits: tuple[Limit, ...] = ()
    holds_lane: bool = True
    on_failure: str | None = None
    has_default_handler: bool = False
    """Whether `on_failure` comes from the app's defaults."""
    result_ttl: float = DAY
    idempotency_ttl: float = DAY
    keep_log_lines: int = 0
    owner: str | None = None
    chunking: Chunking | None = None

    @cached_property
    def has_rate(self) -> bool:
        return any(limit.rate for limit in self.limits)

    def retries(self, error: type[BaseException]) -> bool:
        """Whether `retry_on` allows it. A task that raises Retry has asked for that."""
        return self.retry_on is None or issubclass(error, (Retry, *self.retry_on))

    @classmethod
    def of(cls, options: TaskOptions) -> Policy:
        refuse_unknown(options, TaskOptions.__annotations__, "task option")
        at_most_once = of_type(options.get("at_most_once", False), bool, "at_most_once")
        retry_on = options.get("retry_on", () if at_most_once else None)
        limits = tuple(dict.fromkeys(_several(options.get("limits", ()), Limit, "limits")))
        if len(guarded := [repr(limit.name) for limit in limits if limit.breaker]) > 1:
            raise ConfigError(
                f"The limits {' and '.join(guarded)} each have a breaker, and a failure would open them all, "
                "whichever service is down. Give each service a task of its own."
            )
        priority(options.get("priority", 0))
        max_age, timeout = options.get("max_age"), options.get("timeout", cls.timeout)
        return cls(
            aliases=tuple(
                task_name(a, "The alias") for a in _several(options.get("aliases", ()), str, "aliases")
            ),
            max_attempts=positive(options.get("max_attempts", cls.max_attempts), "max_attempts"),
            max_age=None if max_age is None else seconds(max_age, "max_age"),
            backoff=of_type(options.get("backoff", cls.backoff), Backoff, "backoff"),
            timeout=None if timeout is None else seconds(timeout, "timeout"),
            stop_grace=seconds(options.get("stop_grace", cls.stop_grace), "stop_grace", allow_zero=True),
            run_budget=seconds(options.get("run_budget", cls.run_budget), "run_budget", allow_zero=True),
            isolated=of_type(options.get("isolated", False), bool, "isolated"),
            permanent_on=_error_types(options.get("permanent_on", ()), "permanent_on"),
            retry_on=None if retry_on is None else _error_types(retry_on, "retry_on"),
            at_most_once=at_most_once,
            limits=limits,
            holds_lane=one_of(options.get("on_dead", "hold"), ("hold", "continue"), "on_dead") == "hold",
            on_failure=None if (handler := options.get("on_failure")) is None else handler_name(handler),
            result_ttl=seconds(options.get("result_ttl", DAY), "result_ttl", allow_zero=True),
            idempotency_ttl=seconds(options.get("idempotency_ttl", DAY), "idempotency_ttl"),
            keep_log_lines=_log_lines(options.get("keep_log_lines", 0)),
            owner=_optional_text(options.get("owner"), "owner"),
        )


@dataclass(frozen=True)
class Queue:
    """Made by `app.queue`. `alert_age` is in seconds."""

    name: str
    weight: int = 1
    concurrency: int | None = None
    max_waiting: int | None = None
    rescue: bool = True
    owner: str | None = None
    alert_age: float | None = 900.0

    def __post_init__(self) -> None:
        plain_name(self.name, "The queue's name")
        positive(of_type(self.weight, int, "weight"), "weight")
        positive(self.concurrency, "concurrency")
        positive(self.max_waiting, "max_waiting")
        of_type(self.rescue, bool, "rescue")
        _optional_text(self.owner, "owner")


def check_defaults(defaults: TaskOptions) -> TaskOptions:
    for option in {"name", "aliases", "debounce"} & of_type(defaults, dict, "defaults").keys():
        raise ConfigError(f"{option} cannot be among the defaults, since each task needs its own.")
    Policy.of(defaults)
    return defaults.copy()


def handler_name(given: object) -> str:
    if not isinstance(given, str) and not isinstance(getattr(given, "policy", None), Policy):
        raise ConfigError(
            f"on_failure takes a task, or a task's name, not {type(given).__name__}. "
            "Decorate the function with @app.task, and pass that without calling it."
        )
    return task_name(getattr(given, "name", given), "The name in on_failure")


def _log_lines(count: int) -> int:
    if type(count) is not int or not 0 <= count <= _MOST_LOG_LINES:
        raise ConfigError(f"keep_log_lines must be a number from 0 to {_MOST_LOG_LINES}, not {count!r}.")
    return count


def _error_types(given: object, what: str) -> tuple[type[BaseException], ...]:
    errors = _several((given,) if isinstance(given, type) else given, type, what)
    if not all(issubclass(error, BaseException) for error in errors):
        raise ConfigError(f"{what} takes exception classes.")
    return errors


def _several(values: object, kind: type[T], what: str) -> tuple[T, ...]:
    if not isinstance(values, list | tuple | set | frozenset):
        raise ConfigError(f"{what} must be a list, not {type(values).__name__}.")
    return tuple(of_type(value, kind, f"Each of {what}") for value in values)


def _optional_text(value: object, what: str) -> str | None:
    return None if value is None else of_type(value, str, what)
