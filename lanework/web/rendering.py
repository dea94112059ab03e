"""What every page is rendered with."""

from typing import Any

from flask import Flask, g, render_template, request

from lanework.app import App
from lanework.values.wording import shards_left_out
from lanework.web import filters
from lanework.web.actions.replies import here, notice
from lanework.web.visitors import can_change

PAGE = 50


def prepare(web: Flask) -> None:
    web.jinja_env.trim_blocks = web.jinja_env.lstrip_blocks = True
    web.jinja_env.filters.update({function.__name__: function for function in filters.FILTERS})
    web.jinja_env.tests["overdue"] = filters.overdue
    web.jinja_env.globals.update(here=here, can_change=can_change, shards_left_out=shards_left_out)


def render(app: App, name: str, /, **values: Any) -> str:
    g.now = app.store.server.now()
    return render_template(f"{name}.html", notice=notice(), page_size=PAGE, **values)


def requested_offset(most: int = 10**9) -> int:
    return min(max(request.args.get("offset", 0, type=int), 0), most)


def requested_cursor() -> int:
    """One of Redis's, which also goes by the name of offset."""
    return requested_offset(2**64 - 1)
