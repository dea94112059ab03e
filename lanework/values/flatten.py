"""Dataclasses, enums and pydantic models as plain values. The result never names a class."""

import dataclasses
import sys
from enum import Enum
from functools import cache
from typing import Any, Literal, get_args, get_origin

from lanework.values.codec import COLLECTION_TYPES, SCALAR_TYPES, canonical
from lanework.values.errors import InvalidValue, TooLarge
from lanework.values.size_limits import MAX_DEPTH, MAX_PAYLOAD

# Lists a model's fields that were left at their defaults, so that `exclude_unset` works in the task.
UNSET = "__unset__"


def is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic.main")  # whoever has a model has imported it
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def flatten(value: Any) -> Any:
    """Return the plain form. What has none is left as it is, for the codec to refuse."""
    return value if type(value) in SCALAR_TYPES else _Flattener().flatten(value, MAX_DEPTH, False)


class _Flattener:
    def __init__(self) -> None:
        self._room = MAX_PAYLOAD

    def flatten(self, value: Any, depth: int, in_model: bool) -> Any:
        self._room -= 1
        kind = type(value)
        if kind in SCALAR_TYPES:
            return value
        if isinstance(value, Enum):
            return self.flatten(value.value, depth, in_model)
        if depth <= 0:
            raise TooLarge(f"it nests deeper than the limit of {MAX_DEPTH} levels, or holds itself")
        if self._room < 0:
            raise TooLarge(f"it is larger than the limit of {MAX_PAYLOAD >> 20} MiB")
        if kind in COLLECTION_TYPES:
            items = [self.flatten(item, depth - 1, in_model) for item in value]
            try:
                return kind(items)
            except TypeError:  # a set cannot hold dicts, and its order differs between processes
                return sorted(items, key=canonical)
        if kind is dict:
            return self._mapping(value, depth, in_model)
        if dataclasses.is_dataclass(kind):
            return self._mapping(_fields(value), depth, in_model)
        if is_model(kind):
            if kind.__pydantic_root_model__:
                return self.flatten(value.root, depth - 1, True)
            return self._mapping(_stored_fields(value), depth, True)
        return self._model_leaf(value, depth) if in_model else value

    def _mapping(self, value: dict[Any, Any], depth: int, in_model: bool) -> dict[Any, Any]:
        pairs = [
            (self.flatten(key, depth - 1, in_model), self.flatten(item, depth - 1, in_model))
            for key, item in value.items()
        ]
        try:
            return dict(pairs)
        except TypeError:
            raise InvalidValue("a dataclass or model cannot be the key of a dict. Use its id") from None

    def _model_leaf(self, value: Any, depth: int) -> Any:
        """A URL, path, secret or other type that pydantic can read back from text."""
        if hasattr(value, "get_secret_value"):
            return self.flatten(value.get_secret_value(), depth - 1, True)
        if hasattr(value, "__next__"):  # serializing would use it up
            return value
        try:
            return sys.modules["pydantic_core"].to_jsonable_python(value)
        except ValueError:
            return value


def _stored_fields(model: Any) -> dict[str, Any]:
    """pydantic does not validate a default, so one that validation could change is left for it to supply."""
    kind: Any = type(model)
    fields, unset = _fields(model), sorted(kind.model_fields.keys() - model.model_fields_set)
    for name in unset:
        if name in fields and same(fields[name], kind.model_fields[name].default) and _is_fragile(kind, name):
            del fields[name]
    return fields | ({UNSET: unset} if unset else {})


@cache
def _is_fragile(kind: Any, name: str) -> bool:
    """Whether validation could refuse or change this field's default, as it would `price: Decimal = 0`."""
    from pydantic import TypeAdapter

    field, validators = kind.model_fields[name], kind.__pydantic_decorators__.field_validators.values()
    if get_origin(field.annotation) is Literal and field.default in get_args(field.annotation):
        return False  # It may be the tag of a union.
    if any({name, "*"} & {*validator.info.fields} for validator in validators):
        return True
    in_list: Any = list.__class_getitem__(field.rebuild_annotation())  # A bare model would refuse the config.
    try:
        adapter = TypeAdapter(in_list, config=kind.model_config)
        return not same(adapter.validate_python([field.default], strict=False), [field.default])
    except Exception:  # the field's own validators
        return True


def _fields(record: Any) -> dict[str, Any]:
    if is_model(type(record)):
        names, extra = list(type(record).model_fields), record.model_extra or {}
    else:
        names, extra = [field.name for field in dataclasses.fields(record)], {}
    return {name: getattr(record, name) for name in names if hasattr(record, name)} | extra


def same(left: Any, right: Any) -> bool:
    """Whether two values are equal and of the same type all the way down."""
    kind = type(left)
    if left is right or kind is not type(right):
        return left is right
    if kind is list or kind is tuple:
        return len(left) == len(right) and all(map(same, left, right))
    if kind is dict:
        return same([*left.items()], [*right.items()])
    if kind is set or kind is frozenset:
        twins = {item: item for item in right}
        return bool(left == right) and all(same(item, twins[item]) for item in left)
    if dataclasses.is_dataclass(kind):
        return same(_fields(left), _fields(right))
    if is_model(kind):
        return same(_fields(left), _fields(right)) and left.__pydantic_private__ == right.__pydantic_private__
    return bool(left == right)
