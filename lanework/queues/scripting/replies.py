"""Reading raw replies, from keys that another tool may have damaged."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from lanework.queues.connection.client import Client
from lanework.queues.scripting import scripts

_ADDRESS = re.compile(r"@\d+[a-z]*$")


def pairs(flat: Sequence[bytes] | None) -> list[tuple[bytes, bytes]]:
    return list(zip(flat[::2], flat[1::2], strict=True)) if flat else []


def plain_name(reference: str) -> str:
    """Without the address that says which shard has it: see shards/messages/_send.lua."""
    return _ADDRESS.sub("", reference)


def lane_ids(record: bytes | None) -> list[str]:
    """The ids in a lane's own field, head first. Any others are in its overflow list."""
    return scripts.text(record).removesuffix(" +").split()


def unpacked(raw: bytes | None) -> Any:
    try:
        return scripts.unpack(raw or b"")
    except (ValueError, TypeError):
        return None


def at(milliseconds: bytes | int | None) -> datetime:
    return datetime.fromtimestamp(scripts.number(milliseconds) / 1000, UTC)


def redis_now(client: Client) -> datetime:
    """The clock by which every stored time is to be read."""
    return at(scripts.run(client, "scripting/read_clock"))
