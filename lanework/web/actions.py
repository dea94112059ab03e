"""The pages' buttons. What cannot be undone is asked about first, on a page of its own."""

from typing import Any, NamedTuple

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues import controls, listings, records
from lanework.queues.controls import Action
from lanework.queues.views.replies import redis_now
from lanework.web.wording import counted

_DONE = {"retry": "Retried", "discard": "Discarded", "cancel": "Canceled"}


class CauseName(NamedTuple):
    queue: str
    task: str
    error: str


def blueprint(app: App) -> Blueprint:
    actions = Blueprint("actions", __name__, url_prefix="/change")

    def apply(action: str, ids: list[str], endpoint: str, **where: Any) -> Response:
        done = controls.operate(app.link, Action(action), ids).count("done")
        return redirect(url_for(endpoint, **where, did=action, done=done, skipped=len(ids) - done), 303)

    @actions.route("/job/<any(retry,discard,cancel):action>", methods=["GET", "POST"])
    def job(action: str) -> str | Response:
        info = records.read_info(app.link, request.args["id"])
        if request.method != "POST":
            return render_template("confirm.html", action=action, count=1, job=info)
        if request.args.get("back") == "overview":
            return apply(action, [info.id], "pages.overview")
        if request.args.get("back") == "cause":
            cause = CauseName(info.queue or "", info.task or "", info.error or "")
            return apply(action, [info.id], "pages.cause", **cause._asdict())
        return apply(action, [info.id], "pages.job", job_id=info.id)

    @actions.route("/cause/<any(retry,discard):action>", methods=["GET", "POST"])
    def cause(action: str) -> str | Response:
        # A job that dies after the question was asked is not part of the answer.
        until = request.form.get("until", type=int) or round(redis_now(app.link).timestamp() * 1000)
        cause = requested_cause()
        ids = listings.dead_of_cause(app.link, *cause, until)
        if request.method != "POST":
            return render_template("confirm.html", action=action, count=len(ids), cause=cause, until=until)
        return apply(action, ids, "pages.dead_letters")

    return actions


def requested_cause() -> CauseName:
    return CauseName(*(request.args[name] for name in CauseName._fields))


def notice() -> str | None:
    """What the last button did. The URL holds only numbers, so a link cannot put words on the page."""
    if not (verb := _DONE.get(request.args.get("did", ""))):
        return None
    done, skipped = (request.args.get(name, 0, type=int) for name in ("done", "skipped"))
    rest = f" Left {counted(skipped, 'job')} whose state did not allow it." if skipped else ""
    return f"{verb} {counted(done, 'job')}.{rest}"
