"""Lua limits a function's locals and upvalues, and any piece that grows can push a script past them."""

from lanework.queues.scripting import scripts, sources


def test_every_script_compiles(app):
    for name in sources.script_names():
        assert app.store.client.call("SCRIPT", "LOAD", scripts.script(name).source), name


def test_the_scripts_that_are_built_as_one_agree_in_their_flags_and_format_rule():
    heads = [[line.text for line in sources.lines_of(name) if line.name == name] for name in sources.COMBINED]
    assert {(head[0], "-- format: keep" in head) for head in heads} == {("#!lua flags=allow-oom", False)}
    assert len({scripts.script(name).sha for name in sources.COMBINED}) == 1
