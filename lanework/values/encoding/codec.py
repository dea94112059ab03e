"""Values to msgpack and back. A value comes back equal, as its own type or the plain one that it stands for.

No message quotes a value or chains an error that might, since a value may be a secret.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from msgpack import Packer, Unpacker, unpackb

from lanework.values.encoding import extension_types
from lanework.values.encoding.plain_types import to_plain_type
from lanework.values.errors import CorruptData, InvalidValue, TooLarge
from lanework.values.outputs import Output
from lanework.values.size_limits import MAX_CONTAINERS, MAX_DEPTH, MAX_PAYLOAD

_UNSIZED = frozenset({type(None), bool, float, *extension_types.SCALARS})
SCALAR_TYPES = _UNSIZED | {str, bytes}
COLLECTION_TYPES = frozenset({list, tuple, set, frozenset})
PLAIN_TYPES = SCALAR_TYPES | COLLECTION_TYPES | {dict}

_TOO_BIG = f"it is larger than the limit of {MAX_PAYLOAD >> 20} MiB. Keep the data elsewhere and pass its id"
_TOO_DEEP = f"it nests deeper than the limit of {MAX_DEPTH} levels, or holds itself"
_TOO_MANY = f"it holds more than the limit of {MAX_CONTAINERS:,} lists, dicts, tuples and sets"

_CALL_DEPTH = MAX_DEPTH + 2  # the call's own two levels do not count against an argument
_COMPRESS_FROM = 1024
_SEQUENCES = (list, tuple)
_SMALL = 16 * 1024
_ZLIB_HEAD, _PICKLE_HEAD = b"\x78", b"\x80"
# No msgpack value starts with 0xc1, so a container cannot be taken for a scalar.
_CANONICAL_HEADS: dict[type, bytes] = {
    kind: b"\xc1%b%%d:" % kind.__name__.encode() for kind in (dict, *COLLECTION_TYPES)
}
_OPENS_NO_CONTAINER = bytes(byte for byte in range(256) if not (0x80 <= byte <= 0x9F or 0xDC <= byte <= 0xDF))


class Call(NamedTuple):
    """A job's `data` in RQ's layout."""

    name: str
    instance: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def encode(value: object, what: str = "the value") -> bytes:
    """Return the value's bytes, or raise an InvalidValue that names `what`."""
    try:
        if type(value) not in _UNSIZED:
            _check((value,), MAX_DEPTH)
        return _pack(value)
    except InvalidValue as error:
        raise type(error)(f"Cannot store {what}: {error}.") from None


def decode(data: bytes) -> Any:
    """Return the value, or raise CorruptData or TooLarge."""
    return _unpack(data, MAX_DEPTH)


def encode_call(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    parameter_names: Sequence[str] = (),
    instance: Any = None,
) -> bytes:
    """Return a job's `data`. `parameter_names` names the positional arguments in a refusal."""
    try:
        _check((*args, *kwargs.values()) if kwargs else args, MAX_DEPTH, containers=3)
        data = _pack([name, instance, [*args], {**kwargs}])
    except InvalidValue as error:
        for index, value in enumerate(args):
            encode(
                value, f"argument {parameter_names[index] if index < len(parameter_names) else index + 1!r}"
            )
        for keyword, value in kwargs.items():
            encode(value, f"argument {keyword[:80]!r}")
        raise type(error)(f"Cannot store the call with all its arguments: {error}.") from None
    if len(data) >= _COMPRESS_FROM:
        compressed = zlib.compress(data, 1)
        if len(compressed) < 0.9 * len(data):
            return compressed
    return data


def decode_call(data: bytes) -> Call:
    """Read a job's `data`, whether Lanework or RQ wrote it. Raises only CorruptData or TooLarge."""
    if (head := data[:1]) == _ZLIB_HEAD:
        head = (data := _decompress(data))[:1]
    if head == _PICKLE_HEAD and data.endswith(b"."):
        raise CorruptData(
            "The job was pickled, and Lanework never unpickles. "
            'Its producer must pass serializer="lanework.rq.Serializer" to RQ.'
        )
    call = _unpack(data, _CALL_DEPTH)
    if type(call) in _SEQUENCES and len(call) == 4:
        name, instance, args, kwargs = call
        well_formed = type(name) is str and type(args) in _SEQUENCES and type(kwargs) is dict
        if well_formed and (not kwargs or all(type(keyword) is str for keyword in kwargs)):
            return tuple.__new__(Call, (name, instance, tuple(args), kwargs))  # quicker than Call()
    raise CorruptData("The job's data is not a call: a name, an instance, arguments and keyword arguments.")


def fingerprint(arguments: Mapping[str, Any]) -> str:
    """A short digest that is the same in every process, whatever the order of a dict or set."""
    return _digest(canonical({**arguments}, "the arguments", _CALL_DEPTH))


def fingerprint_forms(forms: dict[str, bytes]) -> str:
    """The same, and quicker, for parameters' names and values that `canonical` has written."""
    pack, parts = _packer().pack, []
    for name, form in forms.items():
        parts.append(pack(name) + pack(form))
    data = _container(dict, parts)
    return _digest(data) if len(data) <= MAX_PAYLOAD else fingerprint(forms)  # which may refuse it


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()


def canonical(value: object, what: str = "the value", depth: int = MAX_DEPTH) -> bytes:
    """Bytes to compare or sort values by, in which the order of a dict or set plays no part."""
    if type(value) is int or (type(value) is str and len(value) <= MAX_PAYLOAD and value.isascii()):
        return _packer().pack(value)  # type: ignore[no-any-return]
    try:
        _check((value,), depth)
        return _canonical(value, _packer())
    except UnicodeEncodeError:
        raise InvalidValue(f"Cannot store {what}: it holds a lone surrogate.") from None
    except InvalidValue as error:
        raise type(error)(f"Cannot store {what}: {error}.") from None


def _canonical(value: Any, packer: Packer) -> bytes:
    kind = type(value)
    if kind not in PLAIN_TYPES:
        kind = type(value := to_plain_type(value))
    if kind in SCALAR_TYPES:
        return bytes(packer.pack(value))
    if kind is dict:
        parts = [_canonical(key, packer) + _canonical(item, packer) for key, item in value.items()]
    else:
        parts = [_canonical(item, packer) for item in value]
    return _container(kind, parts)


def _container(kind: type, parts: list[bytes]) -> bytes:
    if kind is not list and kind is not tuple:
        parts.sort()
    return _CANONICAL_HEADS[kind] % len(parts) + b"".join(parts)


def _check(level: Iterable[Any], depth: int, containers: int = 0) -> None:
    """Look before packing: msgpack would turn a bytearray into bytes, and has no limit on size."""
    size = 0
    while True:
        below: list[Any] = []
        for value in level:
            kind = type(value)
            if kind is str:
                size += len(value)
                continue
            if kind in _UNSIZED:
                continue
            if kind not in PLAIN_TYPES:
                kind = type(value := to_plain_type(value))
            if kind is dict or kind in COLLECTION_TYPES:
                size += len(value)
                containers += 1
                if not depth or containers > MAX_CONTAINERS or size > MAX_PAYLOAD:
                    raise TooLarge(_TOO_DEEP if not depth else _TOO_BIG if size > MAX_PAYLOAD else _TOO_MANY)
                below += value
                if kind is dict:
                    below += value.values()
            elif kind is str or kind is bytes:
                size += len(value)
            elif kind not in _UNSIZED:
                raise InvalidValue(f"it is or holds a value of type {kind.__qualname__}{_advice_for(kind)}")
        if size > MAX_PAYLOAD:
            raise TooLarge(_TOO_BIG)
        if not below:
            return
        level = below
        depth -= 1


def _advice_for(kind: type) -> str:
    if kind is Output:
        return ", which can stand only in the arguments of a job"
    if kind.__name__ in ("Job", "OutboxJob") and kind.__module__.startswith("lanework."):
        return ". Pass job.output for its result, or job.id"
    if base := next((each.__name__ for each in kind.__mro__ if each in PLAIN_TYPES), None):
        return f", which would not be equal as a plain {base}. Convert it to the {base} that you mean"
    return (
        ". Pass plain data, such as an id. "
        "A dataclass, enum or pydantic model works as a task's argument or result, if its annotation names it"
    )


def _packer() -> Packer:
    # One for each use, as a packer is not thread-safe. With a small buffer it is cheap to make.
    return Packer(default=extension_types.write, strict_types=True, buf_size=256)


def _pack(value: object) -> bytes:
    try:
        data: bytes = _packer().pack(value)
    except UnicodeEncodeError:
        raise InvalidValue("it holds a lone surrogate, which is not valid Unicode. Pass bytes") from None
    if len(data) > MAX_PAYLOAD:
        raise TooLarge(_TOO_BIG)
    return data


def _decompress(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    try:
        plain = stream.decompress(data, MAX_PAYLOAD + 1)
    except zlib.error:
        raise CorruptData("The job's compressed data is damaged.") from None
    if len(plain) <= MAX_PAYLOAD and (not stream.eof or stream.unused_data):
        raise CorruptData("The job's compressed data is cut short or has bytes left over.")
    return plain


def _unpack(data: bytes, depth: int) -> Any:
    size = len(data)
    # With so few bytes that could open a container, no limit can be passed.
    if size <= depth or (size <= _SMALL and len(data.translate(None, _OPENS_NO_CONTAINER)) <= depth):
        try:
            return unpackb(data, strict_map_key=False, timestamp=3, ext_hook=extension_types.read_scalar)
        except Exception:
            pass  # a tuple, a set or garbage: the full reader tells which
    try:
        return _Reader().read(data, depth)
    except TooLarge as error:
        raise TooLarge(f"Cannot read the data: {error}.") from None
    except Exception as error:  # garbage can fail in msgpack and in the constructor of any type
        raise CorruptData(f"The data is not in Lanework's msgpack format ({type(error).__name__}).") from None


class _Reader:
    """Reads one payload within the limits, and rebuilds its tuples and sets."""

    def __init__(self) -> None:
        self._containers = 0
        self._loose_heads = 0

    def read(self, data: bytes, depth: int) -> Any:
        if len(data) > MAX_PAYLOAD:
            raise TooLarge(_TOO_BIG)
        # msgpack allocates what an array's header claims, so first make sure that the items are there.
        skipper = Unpacker(max_buffer_size=len(data))
        skipper.feed(data)
        skipper.skip()
        value = unpackb(
            data,
            strict_map_key=False,
            timestamp=3,
            ext_hook=self._extension,
            list_hook=self._array,
            object_hook=self._count,
        )
        if self._loose_heads:
            raise ValueError("a collection's head stands outside the start of an array")
        if self._containers > depth:
            _check((value,), depth)
        return value

    def _extension(self, code: int, data: bytes) -> object:
        if code in extension_types.COLLECTIONS:
            self._loose_heads += 1
            return extension_types.COLLECTIONS[code]
        return extension_types.read_scalar(code, data)

    def _array(self, items: list[Any]) -> object:
        if items and type(items[0]) is type:
            self._loose_heads -= 1
            return self._count(items[0](items[1:]))
        return self._count(items)

    def _count(self, container: object) -> object:
        self._containers += 1
        if self._containers > MAX_CONTAINERS:
            raise TooLarge(_TOO_MANY)
        return container
