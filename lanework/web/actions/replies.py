"""The question before a change, and the notice after it."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

from flask import g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.queues.admin.admin import WHY_NOT_RETRIED
from lanework.values.wording import counted

_DONE_TO_JOBS = {"retry": "Retried", "discard": "Discarded", "cancel": "Canceled", "wake": "Woke"}
_DONE = {
    "pause": "Paused.",
    "resume": "Resumed.",
    "close": "Closed the queue.",
    "open": "Opened the queue.",
    "run": "Enqueued the schedule's job.",
    "step": "Changed the step.",
    "signal": "Sent the signal.",
    "signal again": "That signal already has a value, so nothing was changed.",
    "cancel batch": "Canceled the batch.",
    "batch complete": "The batch had completed, so nothing was changed.",
}
_NOTICE_FIELDS = ("did", "done", "skipped", "handled")
# A browser takes a backslash for a slash, and drops tabs and line breaks.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")


def ask(
    title: str,
    subject: str,
    verb: str,
    consequences: Iterable[object] = (),
    *,
    hidden: Mapping[str, object] | None = None,
    value_label: str = "",
    messages: Iterable[tuple[str, int]] = (),
) -> str:
    """Consequences that are false are left out. With a `value_label`, the form takes a JSON `value`."""
    return render_template(
        "confirm.html",
        title=title,
        subject=subject,
        verb=verb,
        consequences=[*filter(None, consequences)],
        hidden=hidden or {},
        value_label=value_label,
        messages=[*messages],
        back=_way_back(url_for("pages.overview")),
    )


def report(did: str, default: str, **counts: int) -> Response:
    """Goes back to the page whose button was pressed, or else to `default`."""
    g.outcome = counts
    page = _way_back(default)
    return redirect(f"{page}{'&' if '?' in page else '?'}{urlencode({'did': did, **counts})}", 303)


def here() -> str:
    """This page without its notice, for a button to come back to."""
    query = urlencode([each for each in request.args.items(multi=True) if each[0] not in _NOTICE_FIELDS])
    path = url_for(request.endpoint or "pages.overview", **request.view_args or {})
    return f"{path}?{query}" if query else path


def notice() -> str | None:
    """What the last button did. The URL holds only numbers, so a link cannot put words on the page."""
    did = request.args.get("did", "")
    if not (verb := _DONE_TO_JOBS.get(did)):
        return _DONE.get(did)
    done, skipped, handled = (request.args.get(name, 0, type=int) for name in _NOTICE_FIELDS[1:])
    rest = f" Left {counted(skipped, 'job')} whose state did not allow it." if skipped else ""
    if handled:
        rest += (
            f" Skipped {counted(handled, 'job')}: {WHY_NOT_RETRIED}. Each job's own page can force a retry."
        )
    return f"{verb} {counted(done, 'job')}.{rest}"


def _way_back(default: str) -> str:
    given = request.args.get("back", "")
    return given if _OWN_PATH.fullmatch(given) and given.startswith(url_for("pages.overview")) else default
