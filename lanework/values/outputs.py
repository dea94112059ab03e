"""Results of other jobs among a job's arguments.

A payload has a placeholder where each belongs. In place of RQ's instance it has `{"outputs": [[id, *path]]}`,
where a path leads from `[args, kwargs]` to the placeholder.
"""

from collections.abc import Callable, Sequence
from typing import Any, Never

from lanework.values.encoding.plain_types import to_plain_type
from lanework.values.errors import CorruptData, InvalidValue, TooLarge
from lanework.values.size_limits import MAX_DEPTH, MAX_PAYLOAD

Place = Sequence[Any]
"""A job's id, and the path to where its result belongs."""

_NOT_YET = (
    "job.output has no value until the job that is given it runs, so pass it on as it is. "
    "To have the result here, call job.result()."
)
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})


class Output:
    """What `job.output` is. To use it as a value raises, since that could only give a wrong one."""

    __slots__ = ("_job_id",)

    def __init__(self, job_id: str) -> None:
        self._job_id = job_id

    def __repr__(self) -> str:
        return f"<output of job {self._job_id}>"

    def __eq__(self, other: object) -> bool:
        return type(other) is Output and other._job_id == self._job_id

    def __getattr__(self, name: str) -> Never:
        raise AttributeError(_NOT_YET)

    def _refuse(self, *_: object) -> Never:
        raise InvalidValue(_NOT_YET)

    __str__ = __format__ = __bool__ = __hash__ = __len__ = __iter__ = __getitem__ = _refuse


def take_outputs(value: Any) -> tuple[Any, list[Place]]:
    """The value with placeholders, and the places of those."""
    places: list[Place] = []
    items_left = MAX_PAYLOAD

    def take(value: Any, path: tuple[Any, ...]) -> Any:
        nonlocal items_left
        if type(value) is Output:
            places.append([value._job_id, *path])
            return repr(value)
        plain = value if type(value) in _SCALARS else to_plain_type(value)
        if type(plain) not in (list, tuple, dict):
            return value
        items_left -= len(plain) + 1
        if len(path) > MAX_DEPTH + 2 or items_left < 0:
            raise TooLarge("The arguments nest too deeply, or hold too many items.")
        if type(plain) is dict:
            return {key: take(item, (*path, key)) for key, item in plain.items()}
        return type(plain)(take(item, (*path, index)) for index, item in enumerate(plain))

    return take(value, ()), places


def put_outputs(value: Any, places: Sequence[Place], result_for: Callable[[Place], Any]) -> Any:
    """The counterpart of `take_outputs`. It changes the value's lists and dicts in place."""

    def put(holder: Any, path: Sequence[Any], result: Any) -> Any:
        if not path:
            return result
        try:
            changed = list(holder) if type(holder) is tuple else holder
            changed[path[0]] = put(changed[path[0]], path[1:], result)
        except (LookupError, TypeError):
            raise CorruptData("The job's data names an output that its arguments do not hold.") from None
        return tuple(changed) if type(holder) is tuple else changed

    for place in places:
        value = put(value, place[1:], result_for(place))
    return value
