"""Dataclasses, enums and pydantic models as arguments and results.

They are rebuilt from the task's own annotations, and never from a class name in the payload.
"""

import dataclasses
import sys
import typing
from collections import abc
from enum import Enum
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Final, Literal, NewType, TypeVar, Union, get_args, get_origin

from lanework.values import shapes
from lanework.values.codec import SCALAR_TYPES, encode
from lanework.values.errors import InvalidValue, TooLarge
from lanework.values.flatten import flatten, is_model, same
from lanework.values.shapes import Misfit, Shape
from lanework.values.size_limits import MAX_DEPTH

_COLLECTIONS: dict[object, tuple[type, ...]] = {
    list: (list,),
    tuple: (tuple,),
    set: (set,),
    frozenset: (frozenset,),
    abc.Sequence: (list, tuple),
    abc.MutableSequence: (list,),
    abc.Set: (set, frozenset),
    abc.MutableSet: (set,),
    abc.Collection: (list, tuple, set, frozenset),
    abc.Iterable: (list, tuple, set, frozenset),
}


class Converter:
    """Carries the values of one annotation to plain codec values and back."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def dump(self, value: object, what: str) -> Any:
        """Return the plain form, having made sure that it loads as an equal value of the same type."""
        try:
            plain = flatten(value)
        except InvalidValue as error:
            raise type(error)(f"Cannot store {what}: {error}.") from None
        encode(plain, what)
        if not same(self.load(plain, what), value):
            raise InvalidValue(
                f"Cannot store {what}: this {type(value).__qualname__} would not come back equal and of the "
                "same type. It and all that it holds must be of exactly the annotated types, and building "
                "it again from its fields must not change them."
            )
        return plain

    def load(self, plain: Any, what: str) -> Any:
        """Rebuild a value from what `dump` gave, or from the same in JSON's types."""
        try:
            return self._shape(plain, {})
        except (Misfit, InvalidValue) as error:
            raise InvalidValue(f"The annotation does not fit {what}: {error}.") from None
        except RecursionError:
            raise TooLarge(f"Cannot read {what}: it nests deeper than the limit of {MAX_DEPTH}.") from None


def converter_for(annotation: object) -> Converter | None:
    """Return None where the annotation holds no dataclass, enum or model."""
    builder = _Builder()
    shape = builder.build(annotation, {})
    return Converter(shape) if builder.needed else None


def resolve(annotation: object, namespace: dict[str, Any]) -> Any:
    """Evaluate an annotation of the user's own code. One that cannot be evaluated counts as Any."""
    consumer = SimpleNamespace(__annotations__={"value": annotation})
    try:
        # Separate locals keep typing from reusing what the same text meant in another module.
        return typing.get_type_hints(consumer, namespace, {})["value"]
    except Exception:  # most often a name that is imported only for type checkers
        return Any


class _Builder:
    def __init__(self) -> None:
        self.needed = False
        self._named: dict[object, Shape] = {}  # lets a class or alias refer to itself

    def build(self, annotation: Any, variables: dict[object, Shape]) -> Shape:
        kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if kind is Annotated or (kind is Final and arguments):
            return self.build(arguments[0], variables)
        if isinstance(kind, NewType):
            return self.build(kind.__supertype__, variables)
        if isinstance(kind, TypeVar):
            return variables.get(kind, shapes.anything)
        if kind is Literal:
            self.needed |= any(isinstance(choice, Enum) for choice in arguments)
            return shapes.literal(arguments)
        is_alias = type(kind).__name__ == "TypeAliasType"
        if is_model(kind) or (isinstance(kind, type) and issubclass(kind, Enum)):
            self.needed = True
            return shapes.model(kind) if is_model(kind) else shapes.enum(kind)
        if is_alias or (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
            return self._build_named(kind, arguments, variables, is_alias)
        if kind is Union or kind is UnionType:
            name = " | ".join(getattr(option, "__name__", "...") for option in arguments)
            return shapes.union([self.build(option, variables) for option in arguments], name)
        if kind is None:
            return shapes.scalar(NoneType)
        return self._build_class(kind, arguments, variables) if isinstance(kind, type) else shapes.anything

    def _build_class(self, kind: type, arguments: tuple[Any, ...], variables: dict[object, Shape]) -> Shape:
        if kind is tuple and arguments and arguments[-1] is not ...:
            return shapes.fixed_tuple([self.build(item, variables) for item in arguments])
        first, second, *_ = (*arguments, Any, Any)
        if kind in _COLLECTIONS:
            return shapes.collection(_COLLECTIONS[kind], self.build(first, variables))
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            return shapes.mapping(self.build(first, variables), self.build(second, variables))
        return shapes.scalar(kind) if kind in SCALAR_TYPES else shapes.anything

    def _build_named(
        self, kind: Any, arguments: tuple[Any, ...], outer: dict[object, Shape], is_alias: bool
    ) -> Shape:
        given = [
            outer.get(each, shapes.anything) if isinstance(each, TypeVar) else repr(each)
            for each in arguments
        ]
        key = (kind, *given)
        if key in self._named:
            return self._named[key]
        parameters = getattr(kind, "__parameters__", ())
        self._named[key] = lambda plain, seen: self._named[key](plain, seen)
        variables = {name: self.build(each, outer) for name, each in zip(parameters, arguments, strict=False)}
        if is_alias:
            try:
                value = resolve(kind.__value__, _namespace(kind))
            except NameError:
                value = Any
            self._named[key] = self.build(value, variables)
        else:
            self.needed = True
            fields = {
                field.name: self.build(resolve(field.type, _namespace(_declarer(kind, field))), variables)
                for field in dataclasses.fields(kind)
            }
            self._named[key] = shapes.record(kind, fields)
        return self._named[key]


def _declarer(kind: type, field: "dataclasses.Field[Any]") -> type:
    """The class that wrote the field's annotation, which may be a base in another module."""
    bases = reversed(kind.__mro__)
    return next(base for base in bases if getattr(base, "__dataclass_fields__", {}).get(field.name) is field)


def _namespace(owner: Any) -> dict[str, Any]:
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    inner = {name: each for name, each in getattr(owner, "__dict__", {}).items() if isinstance(each, type)}
    variables = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    return {**module, **inner, **variables, owner.__name__: owner}
