"""Names made from a job's arguments, such as `lane="order:{order_id}"`.

A template may come from Redis, so `str.format` never gets it: it reads stored fields and runs nothing.
"""

import re
from collections.abc import Collection, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from inspect import getattr_static
from pathlib import PosixPath, PurePosixPath
from string import Formatter
from types import MemberDescriptorType
from typing import Any, NamedTuple
from uuid import UUID

from lanework.values.encoding.plain_types import to_plain_type
from lanework.values.errors import ConfigError, InvalidValue
from lanework.values.outputs import Output
from lanework.values.size_limits import MAX_NAME, check_name

_FIELD = re.compile(r"([^\W\d]\w*)((?:\.[^\W\d_]\w*|\[[^\[\]]+\])*)")
_STEP = re.compile(r"\.(\w+)|\[([^\[\]]+)\]")
_UNSAFE_SPEC = re.compile(r"\d{3}|[{}]|n$")  # a huge width, a nested field, the locale's own digits
_MOMENTS = (date, datetime, time)
_STABLE = frozenset({str, int, bool, float, Decimal, UUID, PosixPath, PurePosixPath, *_MOMENTS})
_MISSING = object()


class _Field(NamedTuple):
    text: str
    parameter: str
    steps: tuple[str, ...]
    spec: str


class Template:
    """`{order.id}` and `{order[id]}` both read an object's field or a mapping's key."""

    def __init__(self, text: str, what: str, parameter_names: Collection[str]) -> None:
        self._what = what
        try:
            self.text = check_name(text, f"the template for {what}")
            parsed = list(Formatter().parse(self.text))
        except InvalidValue as error:
            raise ConfigError(str(error)) from None
        except ValueError as error:
            raise self._refusal(f"does not parse ({error}). Write a literal brace twice") from None
        self._parts = [
            (literal, None if field is None else self._parse(field, spec or "", conversion, parameter_names))
            for literal, field, spec, conversion in parsed
        ]

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def render(self, arguments: Mapping[str, Any], built: Mapping[str, Any] | None = None) -> str:
        """Return the name for these bound arguments, or raise InvalidValue.

        For arguments that came as JSON, `built` has them as the task's classes made them.
        """
        name = ""
        for literal, field in self._parts:
            name += literal if field is None else literal + self._fill(field, arguments, built)
            if len(name) > MAX_NAME:
                break
        return check_name(name, self._what.replace("the ", "The ", 1))

    def _refusal(self, problem: str) -> ConfigError:
        return ConfigError(f"The template {self.text!r} for {self._what} {problem}.")

    def _parse(self, field: str, spec: str, conversion: str | None, names: Collection[str]) -> _Field:
        match = _FIELD.fullmatch(field)
        if not match:
            raise self._refusal(
                f"cannot use {{{field}}}. Name a parameter, as in {{order_id}}, "
                "or a public field of one, as in {order.id}"
            )
        if match[1] not in names:
            known = ", ".join(names) or "none"
            raise self._refusal(f"names {match[1]!r}, which is not a parameter. The task has: {known}")
        if conversion or _UNSAFE_SPEC.search(spec):
            raise self._refusal(f"has a conversion or format for {{{field}}} that is not supported")
        steps = tuple(attribute or key for attribute, key in _STEP.findall(match[2]))
        return _Field(field, match[1], steps, spec)

    def _fill(self, field: _Field, arguments: Mapping[str, Any], built: Mapping[str, Any] | None) -> str:
        value = arguments.get(field.parameter)
        is_id = type(value) is str or (type(value) is int and value.bit_length() <= 64)
        if is_id and not (field.steps or field.spec or built):  # the usual case, which cannot fail
            return str(value)
        value = _read(field, arguments)
        # A field that was not sent may get another value in the worker, such as a new UUID.
        if built and value is not _MISSING:
            computed = _read(field, built)
            if (type(value), type(computed)) != (int, float) or value != computed:  # 12 is stored as 12.0
                value = computed
        kind = type(value)
        if kind is Output:
            problem = "reads another job's output, which is not known yet. Give the name with using(...)"
        elif value is _MISSING:
            problem = "is not among the arguments' keys and stored fields"
        elif kind not in _STABLE:
            found = "None" if value is None else f"of type {kind.__qualname__}"
            problem = f"is {found}, which has no stable text. Use a str, number, UUID, date, path or enum"
        elif field.spec and kind is Decimal:  # its exponent alone could fill the memory with zeros
            problem = "is a Decimal, which takes no format"
        else:
            try:
                return value.isoformat() if kind in _MOMENTS and not field.spec else format(value, field.spec)
            except (ValueError, TypeError, OverflowError):
                problem = f"is of type {kind.__qualname__}, and does not fit the format or is too long"
        raise InvalidValue(f"Cannot make {self._what} from {self.text!r}: {{{field.text}}} {problem}.")


def _read(field: _Field, arguments: Mapping[str, Any]) -> Any:
    value = arguments.get(field.parameter, _MISSING)
    for step in field.steps:
        value = _look_up(value, step)
    while type(value) not in _STABLE and isinstance(value, Enum):
        value = value.value
    return value if type(value) in _STABLE else to_plain_type(value)


def _look_up(owner: Any, step: str) -> Any:
    if type(owner) is Output:
        return owner
    if isinstance(owner, Enum):
        owner = owner.value
    if isinstance(owner, Mapping):
        if step in owner:
            return owner[step]
        return owner.get(int(step), _MISSING) if step.isdecimal() else _MISSING
    if step.isdecimal():
        return owner[int(step)] if isinstance(owner, list | tuple) and int(step) < len(owner) else _MISSING
    if step.startswith("_") or type(owner) in _STABLE:
        return _MISSING
    found = getattr_static(owner, step, _MISSING)
    if isinstance(found, MemberDescriptorType):  # a slot
        return getattr(owner, step, _MISSING)
    # A property or method is not in the stored form, so other producers could not make the same name.
    return _MISSING if hasattr(type(found), "__get__") else found
