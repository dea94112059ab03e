"""Posts alerts to LANEWORK_ALERT_URL. That URL is a secret, so no message holds it or an error's own text."""

from __future__ import annotations

import html
import json
import os
import time
from base64 import b64encode
from dataclasses import asdict
from datetime import datetime
from urllib.parse import unquote, urlsplit

from lanework.queues.alerts.alert import Alert
from lanework.values.errors import ConfigError
from lanework.workers.logs import log, printable

_TIMEOUT, _LONGEST_PAUSE = 10.0, 60.0


class Webhook:
    def __init__(self, url: str, *, first_pause: float = 1.0) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not (usable and url.isascii() and url.isprintable() and " " not in url):
            raise ConfigError(
                "LANEWORK_ALERT_URL must be a URL that starts with https:// or http://, "
                "with no quotes around it and any special characters %-escaped."
            )
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "lanework"}
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        self._first_pause = first_pause

    @classmethod
    def from_environment(cls) -> Webhook | None:
        url = os.environ.get("LANEWORK_ALERT_URL", "").strip()
        return cls(url) if url else None

    def send(self, alert: Alert, deadline: float) -> None:
        """Tries at least once, and until the deadline while trying again may help."""
        body, pause = json.dumps(payload(alert)).encode(), self._first_pause
        while failure := self._post(body):
            reason, wait = failure
            if wait is None or time.monotonic() + max(pause, wait) > deadline:
                log.error("LANEWORK_ALERT_URL did not take the %s alert (%s). Giving up.", alert.kind, reason)
                return
            if pause == self._first_pause:
                log.warning(
                    "LANEWORK_ALERT_URL did not take the %s alert (%s). Retrying.", alert.kind, reason
                )
            time.sleep(max(pause, wait))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _post(self, body: bytes) -> tuple[str, float | None] | None:
        """On failure: why, and how long to wait at least, or None if it is hopeless."""
        from http.client import HTTPException  # These take long to import, and most workers never post.
        from urllib import request

        # Without the handler for redirects, which would turn the POST into a GET and lose the alert.
        opener = request.OpenerDirector()
        for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
            opener.add_handler(handler)
        try:
            with opener.open(request.Request(self._url, body, self._headers), timeout=_TIMEOUT) as response:
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", None)
            return type(cause if isinstance(cause, Exception) else error).__name__, 0
        if 200 <= status < 300:
            return None
        if status < 500 and status not in (408, 429):
            return f"status {status}", None
        return f"status {status}", min(float(retry_after), _LONGEST_PAUSE) if retry_after.isdecimal() else 0


def payload(alert: Alert) -> dict[str, object]:
    """Slack shows `text`, in which only &, < and > can make a mention or disguise a link."""
    fields = {
        name: value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
        for name, value in asdict(alert).items()
    }
    return {
        "text": html.escape(printable(str(alert)), quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "alert": fields,
    }
