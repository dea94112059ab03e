"""A script's error names the source file and line."""

import asyncio
import re

import pytest
from redis import ResponseError

from lanework.queues.scripting import scripts, sources

LIBRARY = """-- A library whose functions fail.
-- include scripting/_base
-- hot: hot_command

local function hot_command()
  -- This comment is not sent to Redis.
  return call('INCRBY', K.settings .. ':n', 'x')
end

local function cold_command() call('INCRBY', K.settings .. ':n', 'x') end

local function cold_lua()
  local missing = ARGV[9]
  return missing.field
end
"""
SCRIPT = """#!lua flags=allow-oom
-- include failing/_library

if ARGV[1] == 'hot command' then hot_command() end
if ARGV[1] == 'cold command' then cold_command() end
if ARGV[1] == 'cold Lua' then cold_lua() end
if ARGV[1] == 'own command' then call('INCRBY', K.settings .. ':n', 'x') end
if ARGV[1] == 'own Lua' then return #ARGV[9] end
"""


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Adds two scripts that fail. One returns through `done`, and so runs under the guard."""
    (tmp_path / "scripting").symlink_to(sources.FOLDER / "scripting")
    (tmp_path / "failing").mkdir()
    (tmp_path / "failing/_library.lua").write_text(LIBRARY)
    (tmp_path / "failing/plain.lua").write_text(SCRIPT)
    (tmp_path / "failing/guarded.lua").write_text(SCRIPT + "return done(1)\n")
    monkeypatch.setattr(sources, "FOLDER", tmp_path)


@pytest.mark.parametrize("name", ["plain", "guarded"])
def test_an_error_names_the_lines_that_raised_it(app, planted, name):
    library, script = "queues/failing/_library.lua", f"queues/failing/{name}.lua"
    command = "value is not an integer or out of range (in INCRBY at {})"
    for fault, message in {
        "hot command": command.format(f"{library}:7, from {script}:4"),
        "cold command": command.format(f"{library}:10, from {script}:5"),
        "own command": command.format(f"{script}:7"),
        "cold Lua": f"{library}:14: attempt to index local 'missing' (a nil value)",
        "own Lua": f"{script}:8: attempt to get length of field '?' (a nil value)",
    }.items():
        with pytest.raises(ResponseError) as raised:
            scripts.run(app.store.client, f"failing/{name}", fault)
        assert str(raised.value) == message


def test_an_async_call_gets_the_same_error(app, planted):
    with pytest.raises(ResponseError, match=r"^queues/failing/_library\.lua:14: "):
        asyncio.run(scripts.arun(app.store.client, "failing/guarded", "cold Lua"))


@pytest.mark.parametrize("name", ["claims/exchange", "enqueue/enqueue", "repair/sweep"])
def test_each_line_of_a_real_script_is_traced_to_the_line_that_has_its_text(name):
    def literals(code):
        return re.findall(r"'[A-Z]+'|\bthen\b|\bfor\b", code)

    built = scripts.script(name).source.splitlines()
    texts = {line.location: line.text for part in sources.parts_of(name) for line in part}
    traced = scripts.locations(name)
    assert len(traced) > len(built) / 2
    for number, location in traced.items():
        assert literals(built[number - 1]) == literals(texts[location]), location
