"""Builds the Lua scripts from their sources, runs them, and explains their errors."""

import re
from functools import cache
from typing import Any

import msgpack

from lanework.queues.connection.client import Client, Script
from lanework.queues.connection.errors import ShardsChanged
from lanework.queues.connection.keys import FORMAT_VERSION, Key
from lanework.queues.scripting import sources
from lanework.queues.scripting.linker import Libraries, tagged, tags_of
from lanework.values.errors import ConfigError, Unavailable

EVEN_IF_FULL = " flags=allow-oom"
"""After the name of a script that has no flags, this names a copy that a full Redis still runs."""

_COMBINED = frozenset(sources.COMBINED)
_KEY = re.compile(r"K(?<!\wK)\.(\w+)")  # A pattern that starts with `\b` is far slower to search for.
# Redis keeps the writes of a script that fails, so those that it has put off must be made too.
# The failure is counted, which prompts a full sweep. A refusal for lack of memory leaves nothing to repair.
# `pcall` would turn Redis's errors into text, and lose their codes.
_GUARDED = """local succeeded, outcome = xpcall(function()
{body}
end, function(failure) return failure end)
if succeeded then return outcome end
{save_history}
call = redis.pcall
if not string.find(outcome.err or '', '^OOM ') then tallies['scripts_failed\\n\\n'] = 1 end
pcall(done)
error(outcome, 0)
"""
# A producer's script that says this may run beside workers of the format before.
_KEEPS_FORMAT = "-- format: keep"
_FOR_ANY_SHARDS = "-- shards: any"
_CHECK_SHARDS = (
    "if stored[4] and KEYS[2] ~= P .. stored[4] then return redis.error_reply('SHARDS ' .. stored[4]) end"
)
_POSITION = re.compile(r"(, from )?user_script:(\d+)")
_LAST_RAISED_AT = re.compile(r" script: (?:\w+, )?on @(user_script:\d+)\.?")  # The server adds this.


@cache
def script(name: str) -> Script:
    """`queues/<name>.lua`, with each `-- include` spliced in once and each `K.name` spelled out."""
    plain = name.removesuffix(EVEN_IF_FULL)
    libraries, body = sources.parts_of(plain)
    shebang, *rest = (line.text for line in (*libraries, *body))
    return Script(name, _build((shebang + name.removeprefix(plain), *rest), len(libraries)))


@cache
def _build(texts: tuple[str, ...], body_starts: int) -> str:
    source = _KEY.sub(lambda match: f"P .. '{Key[match[1]]}'", "\n".join(texts))
    source = source.replace("FORMAT_VERSION", str(FORMAT_VERSION))
    # Lua forgets the line that makes a tail call, and an error should name it. This costs no instruction.
    source = source.replace("return call(", "return true and call(")
    lines = f"{source}\n".splitlines(keepends=True)
    libraries, body = "".join(lines[:body_starts]), "".join(lines[body_starts:])
    if "flags=no-writes" not in lines[0] and _KEEPS_FORMAT not in libraries:
        libraries = libraries.replace("-- format: raise", "if is_older_format then raise_format() end")
    if _FOR_ANY_SHARDS not in libraries:
        libraries = libraries.replace("-- shards: check", _CHECK_SHARDS)
    parsed = Libraries(libraries)
    if "done" in (used := parsed.used_by(body)):
        body = _GUARDED.format(
            body=body, save_history="pcall(save_history)" if "save_history" in used else ""
        )
    return parsed.link(body)


@cache
def locations(name: str) -> dict[int, str]:
    """The source file and line of each line of `script(name)` that has one.

    Only an error needs these, so the script is built a second time, with a tag on each line.
    """
    libraries, body = sources.parts_of(name)
    lines = [*libraries, *body]
    built = _build(tuple(tagged(line.text for line in lines)), len(libraries))
    return {number: lines[index].location for number, index in tags_of(built).items() if lines[index].name}


def run(
    client: Client,
    name: str,
    *args: str | bytes | float,
    confirm: bool = False,
    retry: bool = True,
    mark_repeat: bool = False,
    first_try: float = 0,
    patient: bool = False,
) -> Any:
    try:
        return client.run(
            script(name),
            *((*args, name) if name in _COMBINED else args),
            confirm=confirm,
            retry=retry,
            mark_repeat=mark_repeat,
            first_try=first_try,
            patient=patient,
        )
    except Exception as error:  # redis.ResponseError, which takes long to import
        _explain(client, name, error)
        raise


async def arun(client: Client, name: str, *args: str | bytes | float, **options: Any) -> Any:
    try:
        return await client.arun(script(name), *((*args, name) if name in _COMBINED else args), **options)
    except Exception as error:
        _explain(client, name, error)
        raise


def _explain(client: Client, name: str, error: Exception) -> None:
    """Raises a clearer error in place of this one, or makes this one name the source file and line."""
    message = str(error)
    if message.startswith("OLDERFORMAT"):
        raise Unavailable(
            f"Workers of an earlier release of Lanework still use Redis at {client.safe_url}, and this "
            f"call needs format {FORMAT_VERSION}, which they cannot read. Stop them."
        ) from None
    if message.startswith("SHARDS"):
        if not client.cluster:
            raise ConfigError(
                f"The app at {client.safe_url} has several shards. Start the URL with redis+cluster://."
            ) from None
        raise ShardsChanged(
            f"The number of shards at {client.safe_url} has changed.", url=client.safe_url
        ) from None
    if message.startswith("NEWERFORMAT"):
        raise ConfigError(
            f"Redis at {client.safe_url} holds Lanework data in format {message.split()[1]}, and this "
            f"release reads format {FORMAT_VERSION}. Upgrade Lanework."
        ) from None
    if "user_script:" in message:
        error.args = (_with_locations(message, name.removesuffix(EVEN_IF_FULL)),)


def _with_locations(message: str, name: str) -> str:
    def locate(match: re.Match[str]) -> str:
        if location := locations(name).get(int(match[2])):
            return (match[1] or "") + location
        return "" if match[1] else f"queues/{name}.lua"  # The line is one that building added.

    # An error that has a position of its own was only raised again at the one that Redis adds.
    has_position = _POSITION.search(_LAST_RAISED_AT.sub("", message))
    return _POSITION.sub(locate, _LAST_RAISED_AT.sub("" if has_position else r" (at \1)", message))


def pack(value: object) -> bytes:
    """A request as Lua's cmsgpack reads it: that has no bin type, so bytes go as strings."""
    packed: bytes = msgpack.Packer(use_bin_type=False, buf_size=1024).pack(value)
    return packed


def unpack(reply: bytes) -> Any:
    return msgpack.unpackb(reply, raw=True)


def text(raw: bytes | None) -> str:
    return raw.decode("utf-8", "replace") if raw else ""


def number(raw: bytes | int | None) -> int:
    """A stored count or time. Other tools can write anything, so garbage reads as 0."""
    try:
        return min(max(int(raw or 0), 0), 10**14)
    except ValueError:
        return 0
