"""Who is using the pages, and the log of what they change."""

import logging
from dataclasses import dataclass

from flask import g, request
from werkzeug.wrappers import Response

log = logging.getLogger("lanework.web")


@dataclass(frozen=True)
class Visitor:
    """What a `login` function may return in place of True. The name goes into the log of changes."""

    name: str = ""
    read_only: bool = False


def can_change() -> bool:
    return "visitor" in g and not g.visitor.read_only


def operator_name() -> str:
    """What a job's timeline calls whoever makes this request."""
    if "visitor" not in g:
        return "the HTTP API"
    return f"{g.visitor.name[:60] or 'a visitor'} on the pages"


def log_change(response: Response) -> Response:
    if request.method == "POST" and "visitor" in g and response.status_code < 400:
        given = [each for each in request.args.items(multi=True) if each[0] != "back"]
        what = {
            **dict(given),
            **({"id": ids} if (ids := request.args.getlist("id")) else {}),
            **g.get("outcome", {}),
        }
        log.info("Visitor %r at %s did %r: %r", g.visitor.name[:100], request.remote_addr, request.path, what)
    return response
