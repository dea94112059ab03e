"""A job written as JSON, as the HTTP API and `lanework enqueue` take it.

No message here quotes a value: arguments may be secret.
"""

from __future__ import annotations

import json
import math
from datetime import datetime
from typing import TYPE_CHECKING, Any

from lanework.tasks.options import refuse_unknown
from lanework.values.errors import ConfigError, InvalidValue, TooLarge
from lanework.values.size_limits import MAX_CONTAINERS, MAX_DEPTH, MAX_PAYLOAD

if TYPE_CHECKING:
    from lanework.app import App
    from lanework.tasks.task import Prepared

MAX_JSON = MAX_PAYLOAD
_NAMES = ("lane", "idempotency_key", "queue", "subject", "correlation_id", "tenant")
FIELDS = ("task", "args", "kwargs", *_NAMES, "delay", "at", "after")
# A list of jobs, a job and its `args` stand around each argument.
_MAX_JSON_DEPTH = MAX_DEPTH + 3
_SHOWN = 60


def parse_json(data: bytes | str) -> Any:
    """Strict JSON, in bounded time and memory. Raises InvalidValue, or TooLarge past a limit."""
    if len(data) > MAX_JSON:
        raise TooLarge(f"The JSON is larger than the limit of {MAX_JSON // 2**20} MiB.")
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidValue("The JSON is not UTF-8 text. Save or send it as UTF-8.") from None
    _check_containers(text)
    try:
        value = json.loads(text, object_pairs_hook=_object, parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise InvalidValue(f"This is not valid JSON: {error.msg} ({line}column {error.colno}).") from None
    except RecursionError:
        raise _too_deep() from None
    except InvalidValue:
        raise
    except ValueError:  # Python's own limit on the digits of an int
        raise TooLarge("The JSON holds a number with too many digits. Send it as a string.") from None
    _check_depth(value)
    return value


def prepare_request(app: App, request: object) -> Prepared[Any]:
    """Check `{"task", "args", "kwargs"}` and the options of `using`. A null counts as left out.

    A fault in the request is an InvalidValue. Looking the task up may raise Unavailable.
    """
    if not isinstance(request, dict):
        raise InvalidValue('A job must be a JSON object, such as {"task": "shop.ship", "args": [7]}.')
    given = {name: value for name, value in request.items() if value is not None}
    name, args, kwargs = given.pop("task", None), given.pop("args", []), given.pop("kwargs", {})
    try:
        refuse_unknown((str(field)[:_SHOWN] for field in request), dict.fromkeys(FIELDS), "field")
        if not isinstance(name, str):
            raise InvalidValue('A job needs "task": the name of its task, as a string.')
        if not isinstance(args, list):
            raise InvalidValue('"args" must be a list. Put arguments that have names in "kwargs".')
        if not isinstance(kwargs, dict):
            raise InvalidValue('"kwargs" must be an object.')
        if "at" in given:
            given["at"] = _moment(given["at"])
        if "delay" in given and type(given["delay"]) not in (int, float):
            raise InvalidValue('"delay" must be a number of seconds.')
        if "after" in given:
            given["after"] = [app.job(job_id) for job_id in _ids(given["after"])]
        task = app.task_named(name).using(**given)
    except ConfigError as error:
        raise InvalidValue(str(error)) from None
    return task.prepare(*args, **kwargs)


def _moment(value: object) -> datetime:
    try:
        if isinstance(value, str) and (moment := datetime.fromisoformat(value)).tzinfo:
            return moment
    except ValueError:
        pass
    raise InvalidValue('"at" must be an ISO 8601 time with its zone, such as "2030-01-31T09:00:00Z".')


def _ids(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise InvalidValue('"after" must be a list of job ids.')
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise InvalidValue("The JSON has an object with the same key twice. Keep one of them.")
    return value


def _finite(literal: str) -> float:
    if not math.isfinite(value := float(literal)):
        raise InvalidValue("The JSON holds NaN or an infinite number, which JSON does not allow.")
    return value


def _check_containers(text: str) -> None:
    """Counted before parsing, since two bytes of JSON make 64 bytes of list."""
    if text.count("[") + text.count("{") <= MAX_CONTAINERS:
        return
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    if outside_strings.count("[") + outside_strings.count("{") > MAX_CONTAINERS:
        raise TooLarge(f"The JSON holds more than the limit of {MAX_CONTAINERS:,} lists and objects.")


def _check_depth(value: object) -> None:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(_MAX_JSON_DEPTH):
        members = (each for box in level for each in (box.values() if isinstance(box, dict) else box))
        level = [each for each in members if isinstance(each, list | dict)]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> TooLarge:
    return TooLarge(f"The JSON is nested deeper than the limit of {MAX_DEPTH} levels.")
