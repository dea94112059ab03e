"""Keeps other sites from using a visitor's browser against these pages."""

import hmac
import re
import secrets
from urllib.parse import quote, urlsplit

from flask import Flask, g, request
from werkzeug.wrappers import Response

_COOKIE = "lanework_csrf"
_TOKEN = re.compile(r"[0-9a-f]{32}")
_POLICY = (
    "default-src 'none'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'; "
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _POLICY + "script-src 'self'; style-src 'self'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def protect(web: Flask) -> None:
    web.jinja_env.globals.update(csrf_token=_csrf_token, script_nonce=_script_nonce)
    web.after_request(_finish)


def forgery_refusal() -> Response | None:
    """A change must come from one of our own pages, and carry the token that the page was given."""
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return None
    token = _cookie_token()
    sent = request.headers.get("X-CSRFToken") or request.form.get("csrf_token", "")
    if token and hmac.compare_digest(sent.encode(), token.encode()) and _is_same_origin():
        return None
    return Response("Nothing was changed: the request failed the CSRF check. Reload the page.\n", 403)


def _is_same_origin() -> bool:
    """The token alone would not do, since a page on another port or subdomain can set our cookie."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin")
    hosts = (request.headers.get("Host"), request.headers.get("X-Forwarded-Host"))
    return origin is None or origin.partition("://")[2] in filter(None, hosts)


def _cookie_token() -> str | None:
    token = request.cookies.get(_COOKIE, "")
    return token if _TOKEN.fullmatch(token) else None


def _csrf_token() -> str:
    return _cookie_token() or str(g.setdefault("new_csrf_token", secrets.token_hex(16)))


def _script_nonce() -> str:
    return str(g.setdefault("script_nonce", secrets.token_urlsafe(16)))


def _finish(response: Response) -> Response:
    if "script_nonce" in g:
        # rq-dashboard has one inline script, compiles its templates with eval, and styles inline.
        response.headers["Content-Security-Policy"] = _POLICY.replace("img-src", "img-src data:") + (
            f"script-src 'self' 'nonce-{g.script_nonce}' 'unsafe-eval'; style-src 'self' 'unsafe-inline'"
        )
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if response.status_code == 308 and response.location:
        # Werkzeug's own redirects name a scheme, which is http behind a proxy that ends TLS.
        response.location = urlsplit(response.location)._replace(scheme="", netloc="").geturl()
    return set_cookie(_COOKIE, g.new_csrf_token, response) if "new_csrf_token" in g else response


def set_cookie(name: str, value: str, response: Response) -> Response:
    path = quote(request.script_root) or "/"
    response.set_cookie(name, value, path=path, secure=request.is_secure, httponly=True, samesite="Lax")
    return response
