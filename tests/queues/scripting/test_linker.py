"""A linked script does what its sources say, however its parts come to be defined."""

import re
from collections import Counter
from pathlib import Path

import pytest

from lanework.queues.scripting import scripts
from lanework.queues.scripting.linker import Libraries

LUA = Path(scripts.__file__).parents[1]
SOURCE = """#!lua
local FIRST, STEP = 10, 2
local total = 0
local calls = 0
local later

local function bump(times) total = total + STEP * times end
-- new frame

local function twice()
  calls = calls + 1
  bump(2)
  return later()
end

local function unused()
  return 'never linked'
end

local function size()
  return 1
end

local function shadows(size)
  return {bump = size, text = 'bump ' .. "twice's"} -- bump's
end

function later()
  return FIRST + calls
end
"""
BODY = "bump(1)\ntwice()\nreturn {twice(), total, shadows(7).bump, shadows(size()).text}\n"


@pytest.mark.parametrize("hot", ["", "bump", "twice", "bump twice later size shadows"])
def test_the_result_is_that_of_the_plain_source_whatever_is_hot(redis, hot):
    linked = Libraries(f"{SOURCE}-- hot: {hot}\n").link(BODY)
    assert redis.eval(linked, 0) == redis.eval(SOURCE + BODY, 0) == [12, 10, 7, b"bump twice's"]
    assert "never linked" not in linked


def top_level_names(source):
    lists = re.findall(r"^local (?:function )?(\w+(?:, \w+)*)", source, re.MULTILINE)
    return [name for names in lists for name in names.split(", ")]


def libraries_of(path, found):
    for name in re.findall(r"^-- include ([\w/]+)", path.read_text(), re.MULTILINE):
        if (library := LUA / f"{name}.lua") not in found:
            found.add(library)
            libraries_of(library, found)
    return found


def test_no_two_libraries_of_a_script_declare_one_name():
    """A slot is defined after all the libraries, so it would see the later of the two."""
    for path in LUA.rglob("[!_]*.lua"):
        names = Counter(top_level_names("".join(map(Path.read_text, libraries_of(path, set())))))
        assert [name for name, times in names.items() if times > 1] == [], path.name


def test_a_library_calls_only_its_own_functions_hot():
    for path in LUA.rglob("_*.lua"):
        hot = " ".join(re.findall(r"^-- hot: (.*)", path.read_text(), re.MULTILINE)).split()
        assert set(hot) <= set(top_level_names(path.read_text())), path.name
