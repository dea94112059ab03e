"""Puts the web app together."""

import os
from contextlib import nullcontext

from flask import Flask, g, request
from flask.typing import ResponseReturnValue

from lanework.app import App
from lanework.queues.admin.operators import acting_as
from lanework.web import actions, api, failures, lists, metrics, pages, rendering, rq_dashboard
from lanework.web.events import StreamPlaces
from lanework.web.guard import Guard, Login
from lanework.web.visitors import operator_name


class _Web(Flask):
    def __init__(self, app: App) -> None:
        super().__init__("lanework.web")
        self._app = app

    def dispatch_request(self) -> ResponseReturnValue:
        # Only these pages can say that they leave a shard out.
        view = self._app.store.partial_view() if request.blueprint in ("pages", "lists") else nullcontext([])
        with acting_as(operator_name()), view as g.shards_down:
            return super().dispatch_request()


def create_app(app: App, *, login: Login | None = None, event_streams: int = 0) -> Flask:
    """A WSGI app to mount under any prefix. Its pages need LANEWORK_WEB_PASSWORD or `login`.

    `login` gets the WSGI environ. It returns True or a Visitor to let the request in, or else False or a
    WSGI response, such as a redirect to the host app's login page.

    `event_streams` is how many of the host's threads may be kept by watchers of jobs. The others poll.
    """
    return assemble(app, Guard(login=login), StreamPlaces(event_streams))


def assemble(app: App, guard: Guard, places: StreamPlaces) -> Flask:
    web = _Web(app)
    rendering.prepare(web)
    web.url_map.redirect_defaults = False
    guard.protect(web)
    failures.explain(web)
    show_arguments = os.environ.get("LANEWORK_WEB_SHOW_ARGUMENTS", "").strip().lower() in ("1", "true", "yes")
    web.register_blueprint(pages.blueprint(app, show_arguments=show_arguments))
    for part in (lists, actions, metrics):
        web.register_blueprint(part.blueprint(app))
    web.register_blueprint(api.blueprint(app, places))
    rq_dashboard.mount(web, app)
    return web
