"""Each Lua file begins by saying what it is for."""

import re

import pytest

from lanework.queues.scripting import sources


def header_of(path):
    """The comments before the first include or line of code."""
    return re.match(r"(?:#!.*\n)?((?:--(?! include | hot: ).*\n)*)", path.read_text())[1]


@pytest.mark.parametrize("label", ["Input", "Output", "Errors"])
def test_every_script_has_the_header_line(label):
    headers = {name: header_of(sources.FOLDER / f"{name}.lua") for name in sources.script_names()}
    assert len(headers) > 40
    # The newline means that a sentence on what the script does comes first.
    assert [name for name, header in headers.items() if f"\n-- {label}:" not in header] == []


def test_every_library_has_a_header():
    assert [path.name for path in sources.FOLDER.rglob("_*.lua") if not header_of(path)] == []
