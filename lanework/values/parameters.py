"""A task's signature: which calls fit it, and how their arguments are stored and compared."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, Self, TypeAlias, TypeVar, get_origin

from lanework.values.counterparts import advice
from lanework.values.encoding import codec
from lanework.values.errors import ConfigError, CorruptData, InvalidValue
from lanework.values.typed.annotations import ItemOf, resolve, signature_of
from lanework.values.typed.converter import DAMAGED, Converter, JsonConverter, converter_for
from lanework.values.typed.description import Description
from lanework.values.typed.digits import read_numbers
from lanework.values.typed.fingerprints import Fingerprinter
from lanework.values.typed.made_defaults import with_made_defaults
from lanework.values.typed.plain import to_plain

C = TypeVar("C", Converter, JsonConverter)
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
Converted: TypeAlias = tuple[Arguments, Arguments, Arguments | None]
"""A call to store; the same call as Python would make it; and, for JSON, as the task's classes build it."""

_KINDS: dict[str, Any] = {
    "positional_only": Parameter.POSITIONAL_ONLY,
    "positional_or_keyword": Parameter.POSITIONAL_OR_KEYWORD,
    "var_positional": Parameter.VAR_POSITIONAL,
    "keyword_only": Parameter.KEYWORD_ONLY,
    "var_keyword": Parameter.VAR_KEYWORD,
}
_UNPUBLISHED = object()  # stands for a default that could not be stored
_MAX_SPELLINGS = 256


@dataclass(frozen=True)
class Unconverted:
    """Wraps an argument that a conversion is to leave as it is."""

    value: Any


class Parameters:
    """`names` holds every parameter, and `positional` those that can be given by position."""

    def __init__(self, signature: Signature, namespace: dict[str, Any]) -> None:
        self._signature = signature
        self._namespace = namespace

        def named(*kinds: object) -> tuple[str, ...]:
            return tuple(name for name, each in signature.parameters.items() if each.kind in kinds)

        self.names = tuple(signature.parameters)
        self.positional = named(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self._keywords = frozenset(named(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY))
        self._more_args = next(iter(named(Parameter.VAR_POSITIONAL)), None)
        self._more_kwargs = next(iter(named(Parameter.VAR_KEYWORD)), None)
        self._starred = named(Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        defaults = {name: each.default for name, each in signature.parameters.items()}
        self._defaults = {name: value for name, value in defaults.items() if value is not Parameter.empty}
        self._known_defaults = {
            name: each for name, each in self._defaults.items() if each is not _UNPUBLISHED
        }
        self._required = [
            name for name in (*self.positional, *named(Parameter.KEYWORD_ONLY)) if name not in self._defaults
        ]
        self._fitting: set[object] = set()
        self._from_json: dict[str, JsonConverter] = {}

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        """Annotations are resolved at first use, so they may name classes defined further down."""
        return cls(signature_of(function), getattr(inspect.unwrap(function), "__globals__", {}))

    @classmethod
    def of_item(cls, function: Callable[..., Any]) -> Self:
        """For one job of a chunked task: `item`, which is of the type in the function's list."""
        whole = cls.of(function)
        if not whole.positional or whole._required not in ([], [whole.positional[0]]):
            raise ConfigError(
                f"{function.__name__} is chunked, so it must take one argument: the list of items. "
                "Put what else it needs into each item."
            )
        items = whole._signature.parameters[whole.positional[0]]
        if (get_origin(items.annotation) or items.annotation) in (int, float, bool, str, bytes, dict, set):
            raise ConfigError(
                f"{function.__name__} is chunked, so it is given a list. Annotate {items.name} as list[...]."
            )
        item = Parameter("item", Parameter.POSITIONAL_OR_KEYWORD, annotation=ItemOf(items.annotation))
        signature = Signature([item], return_annotation=ItemOf(whole._signature.return_annotation))
        return cls(signature, whole._namespace)

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raise InvalidValue unless the function can be called so."""
        # Values play no part, and a program spells its calls in only a few ways.
        spelling = (len(args), *kwargs) if kwargs else len(args)
        if spelling not in self._fitting:
            if problem := self._problem(len(args), kwargs):
                raise InvalidValue(
                    f"The arguments do not fit the task's parameters ({', '.join(self.names)}): {problem}."
                )
            if len(self._fitting) < _MAX_SPELLINGS and len(kwargs) < _MAX_SPELLINGS:
                self._fitting.add(spelling)

    def _problem(self, count: int, kwargs: Mapping[str, Any]) -> str | None:
        if count > len(self.positional) and not self._more_args:
            return f"too many positional arguments, {count} where it takes {len(self.positional)}"
        given = set(self.positional[:count])
        for keyword in kwargs:
            if type(keyword) is not str:
                return f"a keyword must be a str, not {type(keyword).__name__}"
            if keyword in self._keywords:
                if keyword in given:
                    return f"{keyword!r} is given twice"
                given.add(keyword)
            elif not self._more_kwargs:
                hint = advice(keyword, "argument").removesuffix(".")
                return f"unexpected keyword argument {keyword[:80]!r}{hint and '. '}{hint}"
        missing = [repr(name) for name in self._required if name not in given]
        return f"missing {', '.join(missing)}" if missing else None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return each parameter's value, with defaults applied."""
        self.check(args, kwargs)
        given = self._given(args, kwargs)
        return self._known_defaults | given if self._known_defaults else given

    def _given(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.positional, args))  # noqa: B905  (a keyword makes zip much slower)
        if self._more_args:
            given[self._more_args] = tuple(args[len(self.positional) :])
        if not self._more_kwargs:
            return {**given, **kwargs} if kwargs else given
        others = given[self._more_kwargs] = {}
        for keyword, value in kwargs.items():
            (given if keyword in self._keywords else others)[keyword] = value
        return given

    def dump_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Converted:
        """Convert arguments from Python to plain codec values."""
        if not self._converters:
            return (args, kwargs), (args, kwargs), None
        return self._convert(self._converters, Converter.dump, args, kwargs), (args, kwargs), None

    def load_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Return the arguments as the function expects them."""
        if not self._converters:
            return args, kwargs
        return self._convert(self._converters, Converter.load, args, kwargs)

    def with_made_defaults(self, stored: Arguments, loaded: Arguments) -> Arguments | None:
        """The stored arguments with the defaults that factories made in loading them, if there were any."""
        if not self._may_make_defaults:
            return None
        with contextlib.suppress(InvalidValue):  # A default that cannot be stored is made anew in each run.
            if (completed := with_made_defaults(loaded, stored)) is not stored:
                codec.encode(completed)
                self.load_arguments(*completed)
                return completed  # type: ignore[no-any-return]
        return None

    @cached_property
    def _may_make_defaults(self) -> bool:
        return any(each.may_make_defaults() for each in self._converters.values())

    def read_numbers(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """Make each JsonNumber in parsed JSON a Decimal or a float, by the published annotations."""

        def one(name: Any, value: Any) -> Any:
            converter = self._from_json.get(name)
            return converter.read_numbers(value) if converter else read_numbers(value, (), ())

        return self.map(one, args, kwargs)

    def read_json(self, args: tuple[Any, ...], kwargs: dict[str, Any], own: Self | None = None) -> Converted:
        """Convert arguments in JSON's types by the published annotations, or raise InvalidValue.

        `own` has the task's classes, if this process has its code. Only they can run their own checks.
        """
        stored = compared = args, kwargs
        if self._from_json and (kwargs or [*map(type, args)] != self._scalar_types):
            stored = compared = self._convert(self._from_json, JsonConverter.to_store, args, kwargs)
            if self._has_two_forms:
                compared = self._convert(self._from_json, JsonConverter.to_compare, args, kwargs)
        if not (own and own._converters):
            return stored, compared, None
        built = own.load_arguments(*stored)
        if any(each.has_validators for each in own._converters.values()):
            with contextlib.suppress(InvalidValue):  # So that the worker need not run the validators again.
                stored = own.dump_arguments(*built)[0]
        return stored, compared, built

    @cached_property
    def _scalar_types(self) -> list[type | None]:
        """Most calls give each parameter exactly its scalar type, and need no conversion."""
        return [each.scalar_type if each else None for each in map(self._from_json.get, self.positional)]

    @cached_property
    def _has_two_forms(self) -> bool:
        return any(each.has_two_forms for each in self._from_json.values())

    def note_unresolved(self, error: BaseException) -> None:
        """Adds to the task's error that an argument may not have been converted, if an annotation is why."""
        for name, converter in vars(self).get("_converters", {}).items():
            if cause := converter.unresolved:
                error.add_note(f"If {name!r} came as JSON, it was not converted. {cause.explanation}")

    def annotation(self, name: str) -> Any:
        written = self._signature.parameters[name].annotation
        return Any if written is Parameter.empty else resolve(written, self._namespace)

    def has_converter(self, name: str | None) -> bool:
        """Whether the parameter's annotation may name a class."""
        return name in self._converters

    def converts(self, argument: int | str) -> bool:
        """The same, for the argument at this position or with this keyword."""
        if isinstance(argument, str):
            return self.has_converter(argument if argument in self._keywords else self._more_kwargs)
        return self.has_converter([*self.positional, self._more_args][min(argument, len(self.positional))])

    def dump_result(self, value: Any) -> Any:
        return self._result.dump(value, "the result") if self._result else value

    def load_result(self, plain: Any) -> Any:
        return self._result.load(plain, "the result") if self._result else plain

    def _convert(
        self,
        converters: Mapping[Any, C],
        convert: Callable[[C, Any, str], Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Arguments:
        def one(name: Any, value: Any) -> Any:
            if name not in converters or type(value) is Unconverted:
                return value
            if value is None and self._defaults.get(name, ...) is None:
                return value
            return convert(converters[name], value, f"argument {name!r}")

        return self.map(one, args, kwargs)

    def map(self, one: Callable[[Any, Any], Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """Call `one` with each argument's parameter name and value."""
        names = self.positional + (self._more_args,) * (len(args) - len(self.positional))
        return tuple(map(one, names, args)), {
            keyword: one(keyword if keyword in self._keywords else self._more_kwargs, value)
            for keyword, value in kwargs.items()
        }

    def unwrap(self, arguments: Arguments) -> Arguments:
        return self.map(lambda _, each: each.value if type(each) is Unconverted else each, *arguments)

    @cached_property
    def _converters(self) -> dict[str, Converter]:
        return {
            name: converter
            for name, parameter in self._signature.parameters.items()
            if (converter := converter_for(resolve(parameter.annotation, self._namespace)))
        }

    @cached_property
    def _result(self) -> Converter | None:
        return converter_for(resolve(self._signature.return_annotation, self._namespace))

    def fingerprints(self, given: Arguments, *readings: Arguments | None) -> list[str]:
        """Of a checked call: its own, and then those that it shares with calls of equal values."""
        args, kwargs = given
        named, others = self._by_name(args, kwargs), []
        for each in readings:
            if each:
                others.append(named if each[0] is args and each[1] is kwargs else self._by_name(*each))
        return self._fingerprinter.of(named, others)

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = self._given(args, kwargs)
        for starred in self._starred:
            if not given[starred]:
                del given[starred]
        return given

    @cached_property
    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(self._known_defaults)

    def describe(self) -> list[dict[str, Any]]:
        """Plain data from which a producer that lacks the code can check, convert and fingerprint calls."""
        return [
            {"name": name, "kind": parameter.kind.name.lower(), "optional": name in self._defaults}
            | ({"default": to_plain(parameter.default)} if name in self._fingerprinter.defaults else {})
            | self._published_type(parameter)
            for name, parameter in self._signature.parameters.items()
        ]

    def _published_type(self, parameter: Parameter) -> dict[str, Any]:
        try:
            nodes = Description(resolve(parameter.annotation, self._namespace), to_publish=True).nodes
        except Exception:  # such as a model that is not fully defined, which must not stop a worker
            return {}
        return {} if nodes[0]["kind"] == "any" else {"type": nodes}

    @classmethod
    def from_description(cls, data: object) -> Self:
        """The counterpart of `describe`."""
        if type(data) is list:
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
                parameters = cls(Signature([_described(entry) for entry in data]), {})
                parameters._from_json = {
                    entry["name"]: JsonConverter(entry["type"], entry.get("default", _UNPUBLISHED))
                    for entry in data
                    if "type" in entry
                }
                return parameters
        raise CorruptData(DAMAGED)


def _described(entry: Any) -> Parameter:
    default = Parameter.empty
    if entry["optional"]:
        default = entry.get("default", _UNPUBLISHED)
    return Parameter(entry["name"], _KINDS[entry["kind"]], default=default)
