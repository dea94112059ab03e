"""Builds the Lua scripts from their sources and runs them."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import msgpack

from lanework.queues.keys import FORMAT_VERSION, Key
from lanework.queues.link import Link, Script
from lanework.tasks.errors import ConfigError, Unavailable

_SOURCES = Path(__file__).with_name("lua")
_INCLUDE = re.compile(r"^-- include (\w+)\n", re.MULTILINE)
_KEY = re.compile(r"\bK\.(\w+)")
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
_FUNCTION = re.compile(r"^local function (\w+)\(.*\)\n(?:(?: .*)?\n)*?end\n", re.MULTILINE)
_DONE = re.compile(r"^local function done\(.*\)\n(?: .*\n)*end\n", re.MULTILINE)
_SAVE_HISTORY = re.compile(r"^local function save_history\(\)\n(?:(?: .*)?\n)*?end\n", re.MULTILINE)
# `pcall` would turn Redis's errors into text, and lose their codes.
_GUARDED = """local save_ended
local succeeded, outcome = xpcall(function()
{}
end, function(failure) return failure end)
if succeeded then return outcome end
if save_ended then pcall(save_ended) end
call = redis.pcall
pcall(done)
error(outcome, 0)
"""
# A producer's script that says this may run beside workers of the format before.
_KEEPS_FORMAT = "-- Keeps to the stored format."
_WORD = re.compile(r"(?<![\w'])\w+")


@cache
def script(name: str) -> Script:
    """`lua/<name>.lua`, with each `-- include` spliced in once and each `K.name` spelled out."""
    included: set[str] = set()

    def splice(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return expand(_SOURCES / "lib" / f"{match[1]}.lua")

    def expand(path: Path) -> str:
        return _INCLUDE.sub(splice, path.read_text(encoding="utf-8"))

    source = _KEY.sub(lambda match: f"P .. '{Key[match[1]]}'", expand(_SOURCES / f"{name}.lua"))
    if "flags=no-writes" not in source and _KEEPS_FORMAT not in source:
        source = source.replace("-- raise the format", "if is_older_format then raise_format() end")
    return Script(name, _guarded(_without_unused(source.replace("FORMAT_VERSION", str(FORMAT_VERSION)))))


def _guarded(source: str) -> str:
    """Redis keeps the writes of a script that fails, so those that it has put off must be made too."""
    done = _DONE.search(source)
    if not done:
        return source
    body = _SAVE_HISTORY.sub(r"\g<0>save_ended = save_history\n", source[done.end() :])
    return source[: done.end()] + _GUARDED.format(body)


def _without_unused(source: str) -> str:
    """Redis defines every function of a script on every call, so those that nothing names are left out."""
    source = _COMMENT.sub("", source)
    uses = Counter(_WORD.findall(source))
    # A function comes before its callers, so one pass from the end also finds those that only they named.
    for function in reversed(list(_FUNCTION.finditer(source))):
        if uses[function[1]] == 1:
            uses.subtract(_WORD.findall(function[0]))
            source = source[: function.start()] + source[function.end() :]
    return source


def run(
    link: Link,
    name: str,
    *args: str | bytes | float,
    confirm: bool = False,
    retry: bool = True,
    mark_repeat: bool = False,
) -> Any:
    try:
        return link.run(script(name), *args, confirm=confirm, retry=retry, mark_repeat=mark_repeat)
    except Exception as error:  # redis.ResponseError, which takes long to import
        if str(error).startswith("OLDERFORMAT"):
            raise Unavailable(
                f"Workers of an earlier release of Lanework still use Redis at {link.safe_url}, and this "
                f"call needs format {FORMAT_VERSION}, which they cannot read. Stop them."
            ) from None
        if not str(error).startswith("NEWERFORMAT"):
            raise
        raise ConfigError(
            f"Redis at {link.safe_url} holds Lanework data in format {str(error).split()[1]}, and this "
            f"release reads format {FORMAT_VERSION}. Upgrade Lanework."
        ) from None


def pack(value: object) -> bytes:
    """A request as Lua's cmsgpack reads it: that has no bin type, so bytes go as strings."""
    packed: bytes = msgpack.packb(value, use_bin_type=False)
    return packed


def unpack(reply: bytes) -> Any:
    return msgpack.unpackb(reply, raw=True)


def text(raw: bytes | None) -> str:
    return raw.decode(errors="replace") if raw else ""


def number(raw: bytes | int | None) -> int:
    """A stored count or time. Other tools can write anything, so garbage reads as 0."""
    try:
        return min(max(int(raw or 0), 0), 10**14)
    except ValueError:
        return 0
