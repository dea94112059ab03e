"""Reads the Lua sources. A script's name is its path under `queues/`, without `.lua`."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1]
_INCLUDE = "-- include "

COMBINED = (
    "admin/change_jobs",
    "admin/retry_behind",
    "batches/cancel_batch",
    "claims/recover",
    "imports/import_jobs",
    "maintenance/maintain",
    "repair/sweep",
)
"""These use nearly the same libraries, which take Redis half a megabyte for each script that has them.

So they are built as one, whose last argument names the one to run. Their flags and format rule must agree.
"""


class Line(NamedTuple):
    name: str
    number: int
    text: str

    @property
    def location(self) -> str:
        return f"queues/{self.name}.lua:{self.number}"


def script_names() -> list[str]:
    """A file whose name begins with `_` is a library, and every other is a script."""
    return sorted(path.relative_to(FOLDER).with_suffix("").as_posix() for path in FOLDER.rglob("[!_]*.lua"))


@cache
def lines_of(name: str) -> list[Line]:
    """A script's lines. Each library follows the first `-- include` line that names it."""
    return list(_splice(name, set()))


@cache
def parts_of(name: str) -> tuple[list[Line], list[Line]]:
    """All that stands before a script's own statements, and those. Each of COMBINED gives the same."""
    if name not in COMBINED:
        return _split(name, set())
    included: set[str] = set()
    libraries: list[Line] = []
    body = [Line("", 0, "local wanted_script = table.remove(ARGV)")]
    for each in COMBINED:
        head, own = _split(each, included)
        libraries += head[1:] if libraries else head
        body += [Line("", 0, f"if wanted_script == '{each}' then"), *own, Line("", 0, "end")]
    return libraries, body


def _split(name: str, included: set[str]) -> tuple[list[Line], list[Line]]:
    lines, own = list(_splice(name, included)), _read(name)
    statements = len(own) - max(line.number for line in own if line.text.startswith(_INCLUDE))
    return lines[:-statements], lines[-statements:]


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
