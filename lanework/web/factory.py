"""Puts the web app together."""

from importlib import import_module
from importlib.util import find_spec

from flask import Flask

from lanework.app import App
from lanework.web import actions, failures, pages, rq_dashboard
from lanework.web.guard import Guard, Login


def create_app(app: App, *, login: Login | None = None) -> Flask:
    """A WSGI app to mount under any prefix. Its pages need LANEWORK_WEB_PASSWORD or `login`.

    `login` gets the WSGI environ. It returns True to let the request in, or else False or a WSGI
    response, such as a redirect to the host app's login page.
    """
    return assemble(app, Guard(login=login))


def assemble(app: App, guard: Guard) -> Flask:
    web = Flask("lanework.web")
    web.jinja_env.trim_blocks = web.jinja_env.lstrip_blocks = True
    guard.protect(web)
    failures.explain(web)
    web.register_blueprint(pages.blueprint(app))
    web.register_blueprint(actions.blueprint(app))
    rq_dashboard.mount(web, app)
    for name in ("lanework.web.api", "lanework.web.metrics"):
        if find_spec(name):
            web.register_blueprint(import_module(name).blueprint(app))
    return web
