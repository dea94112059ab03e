"""rq-dashboard's own routes, pages and scripts, with Lanework answering behind them.

Its views would unpickle jobs, show their arguments, and change them with no regard for lanes. None runs.
"""

from flask import Flask
from jinja2 import ChoiceLoader
from rq_dashboard import blueprint

from lanework.app import App
from lanework.web.rq_dashboard.buttons import Buttons
from lanework.web.rq_dashboard.data import Data
from lanework.web.rq_dashboard.pages import Pages
from lanework.web.rq_dashboard.templates import PatchedTemplates

_KEPT = ("static", "favicon")


def mount(web: Flask, app: App) -> None:
    assert web.jinja_loader
    web.jinja_loader = ChoiceLoader([PatchedTemplates(), web.jinja_loader])
    web.register_blueprint(blueprint, url_prefix="/rq")
    del web.before_request_funcs[blueprint.name]  # it would open a connection of its own for each request
    ours = (Pages(app), Data(app), Buttons(app))
    for endpoint in web.view_functions:
        owner, _, name = endpoint.partition(".")
        if owner == blueprint.name and name not in _KEPT:
            (web.view_functions[endpoint],) = (getattr(each, name) for each in ours if hasattr(each, name))
