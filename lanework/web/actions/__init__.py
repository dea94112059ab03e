"""The pages' buttons. What cannot be undone, or stops work, is asked about first on a page of its own."""

from flask import Blueprint

from lanework.app import App
from lanework.web.actions import controls, jobs, steps


def blueprint(app: App) -> Blueprint:
    actions = Blueprint("actions", __name__, url_prefix="/change")
    for part in (jobs, steps, controls):
        part.add_routes(actions, app)
    return actions
