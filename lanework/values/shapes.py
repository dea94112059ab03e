"""What an annotation expects, and how to rebuild it from a plain or JSON-shaped value."""

import contextlib
import dataclasses
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from lanework.values.codec import COLLECTION_TYPES, SCALAR_TYPES
from lanework.values.errors import InvalidValue
from lanework.values.flatten import UNSET, flatten, is_model, same

# What each union made of each value. Without it, unions that recur would take exponential time.
Seen: TypeAlias = dict[tuple[int, int], tuple[Any, list[Any]]]
Shape: TypeAlias = Callable[[Any, Seen], Any]

# For each scalar type: the JSON types that may stand for it, and how to read them.
_FROM_JSON: dict[type, tuple[tuple[type, ...], Callable[[Any], object]]] = {
    int: ((bool,), lambda flag: flag),
    float: ((int,), lambda number: number),
    bytes: ((str,), str.encode),
    Decimal: ((str, int, float), lambda number: Decimal(str(number))),
    UUID: ((str,), UUID),
    date: ((str,), date.fromisoformat),
    time: ((str,), time.fromisoformat),
    datetime: ((str,), datetime.fromisoformat),
    timedelta: ((int, float), lambda amount: timedelta(seconds=amount)),
}


class Misfit(Exception):
    """The value is not of this shape. The text names types and declared fields, never a value."""


def _expected(name: str, plain: object) -> Misfit:
    return Misfit(f"expected {name}, got {type(plain).__name__}")


def anything(plain: Any, seen: Seen) -> Any:
    return plain


def scalar(kind: type) -> Shape:
    stand_ins, read = _FROM_JSON.get(kind, ((), kind))

    def load(plain: Any, seen: Seen) -> Any:
        if type(plain) is kind:
            return plain
        if type(plain) in stand_ins:
            with contextlib.suppress(ValueError, ArithmeticError):
                return read(plain)
        raise _expected(kind.__name__, plain)

    return load


def _choose(choices: Any, plain: Any, name: str) -> Any:
    for choice in choices:
        if same(flatten(choice), plain):
            return choice
    for choice in choices:
        stored = flatten(choice)
        if type(stored) is tuple and same(list(stored), plain):
            return choice
        if type(stored) in SCALAR_TYPES and type(plain) is not bool:
            with contextlib.suppress(Misfit):
                if scalar(type(stored))(plain, {}) == stored:
                    return choice
    raise Misfit(f"it is not one of the values of {name}")


def literal(choices: tuple[Any, ...]) -> Shape:
    return lambda plain, seen: _choose(choices, plain, "the Literal")


def enum(kind: type[Enum]) -> Shape:
    def load(plain: Any, seen: Seen) -> Any:
        with contextlib.suppress(ValueError, TypeError):
            member = kind(plain)
            if isinstance(plain, bool) == isinstance(member.value, bool):
                return member
        return _choose(kind, plain, kind.__name__)

    return load


def collection(kinds: tuple[type, ...], item: Shape) -> Shape:
    """The stored type is kept if it is one of `kinds`. Any other becomes the first of them."""

    def load(plain: Any, seen: Seen) -> Any:
        if type(plain) not in COLLECTION_TYPES:
            raise _expected(kinds[0].__name__, plain)
        items = [item(each, seen) for each in plain]
        try:
            return (type(plain) if type(plain) in kinds else kinds[0])(items)
        except TypeError:
            raise Misfit("a set's items must be hashable") from None

    return load


def fixed_tuple(items: list[Shape]) -> Shape:
    def load(plain: Any, seen: Seen) -> Any:
        if type(plain) not in (list, tuple) or len(plain) != len(items):
            raise _expected(f"a tuple of {len(items)} items", plain)
        return tuple(item(each, seen) for item, each in zip(items, plain, strict=True))

    return load


def mapping(key: Shape, item: Shape) -> Shape:
    def load_key(plain: Any, seen: Seen) -> Any:
        try:
            return key(plain, seen)
        except Misfit:
            if type(plain) is str:  # JSON writes a number as text where it is a key
                for number in (int, float):
                    with contextlib.suppress(ValueError, Misfit):
                        return key(number(plain), seen)
            raise

    def load(plain: Any, seen: Seen) -> Any:
        if type(plain) is not dict:
            raise _expected("dict", plain)
        loaded = {load_key(name, seen): item(each, seen) for name, each in plain.items()}
        if len(loaded) != len(plain):
            raise Misfit("two keys of a dict mean the same")
        return loaded

    return load


def union(options: list[Shape], name: str) -> Shape:
    def load(plain: Any, seen: Seen) -> Any:
        key = (id(options), id(plain))
        if key not in seen:
            fits = []
            for option in options:
                with contextlib.suppress(Misfit):
                    fits.append(option(plain, seen))
            seen[key] = (plain, fits)  # holding the value keeps its id from being used again
        fits = seen[key][1]
        if not fits:
            raise Misfit(f"the {type(plain).__name__} fits none of {name}")
        if len(fits) > 1:
            fits = [fit for fit in fits if same(flatten(fit), plain)] or fits
        if not all(same(fits[0], other) for other in fits[1:]):
            raise InvalidValue(
                f"the union {name} is ambiguous, as the stored form fits more than one of its types. "
                "Tell them apart with a Literal field, or use separate parameters"
            )
        return fits[0]

    return load


def record(kind: type, fields: dict[str, Shape]) -> Shape:
    """A dataclass."""
    set_later = [field.name for field in dataclasses.fields(kind) if not field.init]
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    required = {
        field.name
        for field in dataclasses.fields(kind)
        if field.init and field.default is field.default_factory is dataclasses.MISSING
    }

    def load(plain: Any, seen: Seen) -> Any:
        if type(plain) is not dict:
            raise _expected(f"the fields of {kind.__name__}", plain)
        if missing := required - plain.keys():
            raise Misfit(f"{kind.__name__} lacks {', '.join(sorted(missing))}")
        if plain.keys() - fields.keys():
            raise Misfit(f"{kind.__name__} was given a field other than its own ({', '.join(fields)})")
        values = {}
        for name, each in plain.items():
            try:
                # A default need not fit its annotation, as in `price: Decimal = 0`.
                values[name] = each if same(each, defaults[name]) else fields[name](each, seen)
            except Misfit as error:
                raise Misfit(f"{kind.__name__}.{name}: {error}") from None
        later = {name: values.pop(name) for name in set_later if name in values}
        try:
            instance = kind(**values)
        except Exception as error:  # the class's own checks
            raise Misfit(f"{kind.__name__}(...) raised {type(error).__name__}") from None
        for name, each in later.items():
            object.__setattr__(instance, name, each)
        return instance

    return load


def model(kind: Any) -> Shape:
    from pydantic import ValidationError

    def load(plain: Any, seen: Seen) -> Any:
        try:
            instance = kind.model_validate(_without_unset(plain), strict=False, by_name=True)
        except ValidationError as error:
            first = error.errors()[0]
            field = "".join(f".{name}" for name in first["loc"][:1] if name in kind.model_fields)
            raise Misfit(f"{kind.__name__}{field}: {first['type']}") from None
        except Exception as error:  # the class's own validators
            raise Misfit(f"validating {kind.__name__} raised {type(error).__name__}") from None
        _mark_unset(instance, plain)
        return instance

    return load


def _without_unset(plain: Any) -> Any:
    if type(plain) is dict:
        return {key: _without_unset(item) for key, item in plain.items() if key != UNSET}
    return type(plain)(map(_without_unset, plain)) if type(plain) in (list, tuple) else plain


def _mark_unset(value: Any, plain: Any) -> None:
    kind = type(value)
    if is_model(kind) and kind.__pydantic_root_model__:
        _mark_unset(value.root, plain)
    elif type(plain) is dict and (is_model(kind) or dataclasses.is_dataclass(kind)):
        if is_model(kind) and type(unset := plain.get(UNSET)) is list:
            value.model_fields_set.difference_update(name for name in unset if type(name) is str)
        for name, item in getattr(value, "__dict__", {}).items():
            _mark_unset(item, plain.get(name))
    elif kind is dict and type(plain) is dict:
        _mark_unset([*value.values()], [*plain.values()])
    elif kind in (list, tuple) and type(plain) in (list, tuple):
        for item, stored in zip(value, plain, strict=False):
            _mark_unset(item, stored)
