"""Lua limits a function's locals and upvalues, and any piece that grows can push a script past them."""

from pathlib import Path

from lanework.queues.scripting import scripts


def test_every_script_compiles(app):
    for path in Path(scripts.__file__).parents[1].glob("*/[!_]*.lua"):
        assert app.store.client.call(
            "SCRIPT", "LOAD", scripts.script(f"{path.parent.name}/{path.stem}").source
        ), f"{path.parent.name}/{path.stem}"
