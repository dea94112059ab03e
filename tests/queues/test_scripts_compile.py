"""Lua limits a function's locals and upvalues, and any piece that grows can push a script past them."""

from pathlib import Path

from lanework.queues import scripts


def test_every_script_compiles(app):
    for path in Path(scripts.__file__).with_name("lua").glob("*.lua"):
        assert app.link.call("SCRIPT", "LOAD", scripts.script(path.stem).source), path.stem
