"""What a visitor is told when a request cannot be carried out."""

import logging

from flask import Flask, render_template, request
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from lanework.values.errors import InvalidState, InvalidValue, JobNotFound, LaneworkError, Unavailable
from lanework.web.guard import is_api_request, problem

log = logging.getLogger("lanework.web")

_VISITORS_FAULTS = {JobNotFound: 404, InvalidState: 409, InvalidValue: 400}


def explain(web: Flask) -> None:
    web.register_error_handler(HTTPException, _http_failure)
    web.register_error_handler(LaneworkError, _lanework_failure)


def _http_failure(error: HTTPException) -> Response:
    response = _answer(error.code or 500, error.name, error.description or error.name)
    response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    return response


def _lanework_failure(error: LaneworkError) -> Response:
    for kind, status in _VISITORS_FAULTS.items():
        if isinstance(error, kind):
            return _answer(status, "Not found" if status == 404 else "That cannot be done", str(error))
    # The message may hold Redis's address, which is for the log and not for a page.
    log.error("%s", error)
    title = "Redis is unavailable" if isinstance(error, Unavailable) else "Redis cannot be used as it is set"
    return _answer(503, title, f"{title}. The web process's log has the cause.")


def _answer(status: int, title: str, detail: str) -> Response:
    if is_api_request():
        return problem(status, detail)
    if "text/html" not in request.accept_mimetypes.values():
        return Response(detail + "\n", status)
    return Response(render_template("failure.html", title=title, detail=detail), status, mimetype="text/html")
