"""Lua limits a function's locals and upvalues, and any piece that grows can push a script past them."""

from lanework.queues.scripting import scripts, sources


def test_every_script_compiles(app):
    for name in sources.script_names():
        assert app.store.client.call("SCRIPT", "LOAD", scripts.script(name).source), name
