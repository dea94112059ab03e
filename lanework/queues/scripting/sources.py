"""Reads the Lua sources. A script's name is its path under `queues/`, without `.lua`."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1]
_INCLUDE = "-- include "


class Line(NamedTuple):
    name: str
    number: int
    text: str

    @property
    def location(self) -> str:
        return f"queues/{self.name}.lua:{self.number}"


def script_names() -> list[str]:
    """A file whose name begins with `_` is a library, and every other is a script."""
    return sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/[!_]*.lua"))


@cache
def lines_of(name: str) -> list[Line]:
    """A script's lines. Each library follows the first `-- include` line that names it."""
    return list(_splice(name, set()))


def body_start(name: str) -> int:
    """The index in `lines_of(name)` at which the script's own statements begin, after its last library."""
    own = _read(name)
    last_include = max(line.number for line in own if line.text.startswith(_INCLUDE))
    return len(lines_of(name)) - len(own[last_include:])


def _splice(name: str, included: set[str]) -> Iterator[Line]:
    included.add(name)
    for line in _read(name):
        yield line
        if line.text.startswith(_INCLUDE) and (library := line.text.removeprefix(_INCLUDE)) not in included:
            yield from _splice(library, included)


@cache
def _read(name: str) -> list[Line]:
    texts = (FOLDER / f"{name}.lua").read_text(encoding="utf-8").splitlines()
    return [Line(name, number, text) for number, text in enumerate(texts, 1)]
