"""Who may ask for what. Every request passes here before any view sees it."""

import hashlib
import hmac
import ipaddress
import json
import os
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, after_this_request, current_app, g, request
from werkzeug.wrappers import Response

from lanework.web import browsers, guesses
from lanework.web.visitors import Visitor, can_change, log_change

Login = Callable[[dict[str, Any]], object]

_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "x-forwarded-")


class Guard:
    """`own_server` says that Lanework chose the listening address. A host app's address could be any."""

    def __init__(self, *, login: Login | None = None, own_server: bool = False) -> None:
        self._login = login
        self._own_server = own_server
        self._password = _secret("LANEWORK_WEB_PASSWORD")
        self._read_password = _secret("LANEWORK_WEB_READ_PASSWORD")
        self._guesses = guesses.Guesses()
        self._token = _secret("LANEWORK_API_TOKEN")

    @property
    def has_password(self) -> bool:
        return self._password is not None or self._read_password is not None

    def protect(self, web: Flask) -> None:
        web.before_request(self._refusal)
        web.after_request(log_change)
        browsers.protect(web)

    def _refusal(self) -> Response | None:
        if request.path == "/healthz":
            return None
        if is_api_request():
            return self._api_refusal()
        if request.path == "/metrics" and self._has_token():
            return None
        return self._page_refusal() or _change_refusal() or browsers.forgery_refusal()

    def _has_token(self) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        # WSGI hands over a header's bytes as Latin-1.
        return scheme.lower() == "bearer" and _matches(token.strip().encode("latin-1"), self._token)

    def _api_refusal(self) -> Response | None:
        if self._has_token():
            return None
        if self._token is None:
            detail = "The API is off. Set LANEWORK_API_TOKEN on the server, and send it as a bearer token."
        else:
            detail = "Send the value of LANEWORK_API_TOKEN in the header 'Authorization: Bearer <token>'."
        response = problem(401, detail)
        response.headers["WWW-Authenticate"] = 'Bearer realm="Lanework"'
        return response

    def _log_in_by_password(self) -> Response | None:
        given = request.authorization
        if not (self.has_password and given and given.type == "basic"):
            return None
        password = (given.password or "").encode()
        may_change, may_read = _matches(password, self._password), _matches(password, self._read_password)
        cookie, is_right = self._guesses.cookie_for(password), may_change or may_read
        is_known = hmac.compare_digest(request.cookies.get(guesses.COOKIE, "").encode(), cookie.encode())
        if not (is_known or self._guesses.admit(request.remote_addr or "", is_right=is_right)):
            retry_after = {"Retry-After": str(guesses.SECONDS_A_GUESS)}
            return Response("Too many wrong passwords have come from this address.\n", 429, retry_after)
        if is_right:
            g.visitor = Visitor(given.username or "", read_only=not may_change)
        if is_right and not is_known:
            after_this_request(partial(browsers.set_cookie, guesses.COOKIE, cookie))
        return None

    def _page_refusal(self) -> Response | None:
        if (refusal := self._log_in_by_password()) or "visitor" in g:
            return refusal
        if self._login:
            answer = self._login(request.environ)
            if answer is True or isinstance(answer, Visitor):
                g.visitor = answer if isinstance(answer, Visitor) else Visitor(request.remote_user or "")
                return None
            if callable(answer):
                return current_app.make_response(answer)
            return Response("Log in to this site with an account that may see its jobs.\n", 403)
        if self.has_password:
            return Response(
                "Log in with any user name and the value of LANEWORK_WEB_PASSWORD.\n",
                401,
                {"WWW-Authenticate": 'Basic realm="Lanework", charset="UTF-8"'},
            )
        if not self._own_server:
            return Response(
                "Inside another app, these pages need a login. "
                "Set LANEWORK_WEB_PASSWORD, or pass login= to create_app.\n",
                403,
            )
        if _is_local_request():
            g.visitor = Visitor()
            return None
        return Response(
            "Without a password, these pages answer only a direct request to localhost. "
            "Set LANEWORK_WEB_PASSWORD to reach them by another name or through a proxy.\n",
            403,
        )


def _change_refusal() -> Response | None:
    is_change = request.method not in ("GET", "HEAD", "OPTIONS") or request.blueprint == "actions"
    return Response("Your login may only read.\n", 403) if is_change and not can_change() else None


def is_api_request() -> bool:
    return request.path == "/api" or request.path.startswith("/api/")


def problem(status: int, detail: str, **more: object) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return Response(json.dumps(body | more) + "\n", status, mimetype="application/problem+json")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    # An IPv6 socket shows an IPv4 client as ::ffff:127.0.0.1, which only newer Pythons see through.
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_local_request() -> bool:
    # A proxy on this machine connects from loopback on behalf of anyone. Most name the client in a
    # header. A bare nginx does not, but it speaks HTTP/1.0, which no browser does.
    if request.environ.get("SERVER_PROTOCOL") == "HTTP/1.0":
        return False
    if any(name.lower().startswith(_PROXY_HEADERS) for name, _ in request.headers):
        return False
    try:
        # Another site can point its own name at 127.0.0.1, and then its scripts could read these pages.
        host = urlsplit("//" + request.headers.get("Host", "")).hostname or ""
    except ValueError:
        return False
    return is_loopback(host) and is_loopback(request.remote_addr or "")


def _secret(variable: str) -> bytes | None:
    """Its digest, so that a comparison takes the same time whatever the length."""
    value = os.environ.get(variable, "").strip()  # a secret read from a file ends in a newline
    return hashlib.sha256(os.fsencode(value)).digest() if value else None


def _matches(given: bytes, secret: bytes | None) -> bool:
    return secret is not None and hmac.compare_digest(hashlib.sha256(given.strip()).digest(), secret)
