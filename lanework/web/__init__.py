"""The overview, rq-dashboard, the HTTP API and the metrics, as one WSGI app."""

from lanework.web.factory import create_app
from lanework.web.guard import Login
from lanework.web.visitors import Visitor

__all__ = ["Login", "Visitor", "create_app"]
