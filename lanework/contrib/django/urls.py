"""The web pages, for active staff: `path("jobs/", include("lanework.contrib.django.urls"))`."""

import functools
import io
import os
import sys
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.db import connections, transaction
from django.http import HttpResponse
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, re_path, reverse
from django.views.decorators.csrf import csrf_exempt

from lanework.contrib.django.instance import app
from lanework.values.errors import ConfigError

_REQUEST = "lanework.django_request"


@functools.cache
def _web(has_staff: bool) -> Any:
    try:
        from lanework.web import create_app
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The pages need {error.name}. Install it with `pip install 'lanework[web]'`."
        ) from None
    return create_app(app, login=_staff_only if has_staff else None)


def _has_staff(request: Any) -> bool:
    """Otherwise the pages ask for their own password. With no database, Django's login rarely works."""
    has_database = any(not each["ENGINE"].endswith("dummy") for each in connections.settings.values())
    return hasattr(request, "user") and (has_database or not os.environ.get("LANEWORK_WEB_PASSWORD"))


def _staff_only(environ: dict[str, Any]) -> object:
    from werkzeug.utils import redirect

    from lanework.web import Visitor

    request = environ[_REQUEST]
    if request.user.is_authenticated:
        return bool(request.user.is_active and request.user.is_staff) and Visitor(request.user.get_username())
    try:
        login = reverse("admin:login")
    except NoReverseMatch:
        login = resolve_url(settings.LOGIN_URL)
    return redirect(f"{login}?{urlencode({'next': request.get_full_path()})}")


@csrf_exempt  # The pages have a check of their own, and the API goes by its token.
def pages(request: Any, rest: str = "", **_: Any) -> Any:
    web = _web(_has_staff(request))
    from werkzeug.test import run_wsgi_app

    body, status, headers = run_wsgi_app(web, _environ(request, rest), buffered=True)
    response = HttpResponse(b"".join(body), status=int(status.split()[0]))
    for name, value in headers:
        if name.lower() == "set-cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


def _environ(request: Any, rest: str) -> dict[str, Any]:
    """Built afresh, since under ASGI there is none."""
    body = request.body
    return {
        **{name: value for name, value in request.META.items() if not name.startswith("wsgi.")},
        "SCRIPT_NAME": request.path.removesuffix(rest).rstrip("/").encode().decode("latin-1"),
        "PATH_INFO": f"/{rest}".encode().decode("latin-1"),
        "CONTENT_LENGTH": str(len(body)),
        "HTTP_HOST": request.get_host(),
        "HTTP_TRANSFER_ENCODING": "",
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
        "wsgi.url_scheme": request.scheme,
        _REQUEST: request,
    }


# The login is asked for page by page, so that the API and the health check need none.
pages.login_required = False
# The API answers that Redis has the job, so ATOMIC_REQUESTS must not hold it back.
for alias in connections:
    transaction.non_atomic_requests(alias)(pages)

app_name = "lanework"
urlpatterns = [re_path(r"^$", pages, name="overview"), re_path(r"^(?P<rest>.+)$", pages)]
