"""Builds the Lua scripts from their sources and runs them."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import msgpack

from lanework.queues.connection.client import Client, Script
from lanework.queues.connection.keys import FORMAT_VERSION, Key
from lanework.queues.scripting.linker import Libraries
from lanework.values.errors import ConfigError, Unavailable

_SOURCES = Path(__file__).parents[1]
_INCLUDE = re.compile(r"^-- include ([\w/]+)\n", re.MULTILINE)
_KEY = re.compile(r"\bK\.(\w+)")
# `pcall` would turn Redis's errors into text, and lose their codes.
_GUARDED = """local succeeded, outcome = xpcall(function()
{body}
end, function(failure) return failure end)
if succeeded then return outcome end
{save_history}
call = redis.pcall
pcall(done)
error(outcome, 0)
"""
# A producer's script that says this may run beside workers of the format before.
_KEEPS_FORMAT = "-- Keeps to the stored format."


@cache
def script(name: str) -> Script:
    """`queues/<name>.lua`, with each `-- include` spliced in once and each `K.name` spelled out."""
    included: set[str] = set()

    def splice(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _INCLUDE.sub(splice, _read(match[1]))

    source = _read(name)
    body_starts = max(match.end() for match in _INCLUDE.finditer(source))
    libraries, body = _INCLUDE.sub(splice, source[:body_starts]), source[body_starts:]
    if "flags=no-writes" not in source and _KEEPS_FORMAT not in source:
        libraries = libraries.replace("-- raise the format", "if is_older_format then raise_format() end")
    parsed = Libraries(libraries)
    # Redis keeps the writes of a script that fails, so those that it has put off must be made too.
    if "done" in (used := parsed.used_by(body)):
        body = _GUARDED.format(
            body=body, save_history="pcall(save_history)" if "save_history" in used else ""
        )
    return Script(name, parsed.link(body))


@cache
def _read(name: str) -> str:
    source = (_SOURCES / f"{name}.lua").read_text(encoding="utf-8")
    source = _KEY.sub(lambda match: f"P .. '{Key[match[1]]}'", source)
    return source.replace("FORMAT_VERSION", str(FORMAT_VERSION))


def run(
    client: Client,
    name: str,
    *args: str | bytes | float,
    confirm: bool = False,
    retry: bool = True,
    mark_repeat: bool = False,
    first_try: float = 0,
) -> Any:
    try:
        return client.run(
            script(name), *args, confirm=confirm, retry=retry, mark_repeat=mark_repeat, first_try=first_try
        )
    except Exception as error:  # redis.ResponseError, which takes long to import
        _explain(client, error)
        raise


async def arun(client: Client, name: str, *args: str | bytes | float, **options: Any) -> Any:
    try:
        return await client.arun(script(name), *args, **options)
    except Exception as error:
        _explain(client, error)
        raise


def _explain(client: Client, error: Exception) -> None:
    """Raises a clearer error in place of this one, if there is one."""
    if str(error).startswith("OLDERFORMAT"):
        raise Unavailable(
            f"Workers of an earlier release of Lanework still use Redis at {client.safe_url}, and this "
            f"call needs format {FORMAT_VERSION}, which they cannot read. Stop them."
        ) from None
    if str(error).startswith("NEWERFORMAT"):
        raise ConfigError(
            f"Redis at {client.safe_url} holds Lanework data in format {str(error).split()[1]}, and this "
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
