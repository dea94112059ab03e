"""The pages' buttons. What cannot be undone is asked about first, on a page of its own."""

from datetime import timedelta
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.admin.admin import Action
from lanework.queues.admin.selection import CauseName, Criteria
from lanework.queues.scripting.replies import at, redis_now
from lanework.web.wording import counted

_DONE = {"retry": "Retried", "discard": "Discarded", "cancel": "Canceled"}


def blueprint(app: App) -> Blueprint:
    actions = Blueprint("actions", __name__, url_prefix="/change")

    def apply(action: str, job_id: str, endpoint: str, /, **where: Any) -> Response:
        done = app.store.admin.change_jobs(Action(action), [job_id]).count("done")
        return _report(action, 1, done, endpoint, **where)

    @actions.route("/job/<any(retry,discard,cancel):action>", methods=["GET", "POST"])
    def job(action: str) -> str | Response:
        info = app.store.jobs.info(request.args["id"])
        if request.method != "POST":
            return render_template("confirm.html", action=action, count=1, job=info)
        if request.args.get("back") == "overview":
            return apply(action, info.id, "pages.overview")
        if request.args.get("back") == "cause":
            cause = CauseName(info.queue or "", info.task or "", info.error or "")
            return apply(action, info.id, "pages.cause", **cause._asdict())
        return apply(action, info.id, "pages.job", job_id=info.id)

    @actions.route("/cause/<any(retry,discard):action>", methods=["GET", "POST"])
    def cause(action: str) -> str | Response:
        # A job that dies after the question was asked is not part of the answer.
        until = request.form.get("until", type=int) or round(redis_now(app.store.client).timestamp() * 1000)
        cause = requested_cause()
        criteria = Criteria(cause=cause, until=at(until) + timedelta(microseconds=999))
        if request.method == "POST":
            return _report(
                action, *app.store.selections.change_all(Action(action), criteria), "pages.dead_letters"
            )
        with app.store.selections.new(Action(action)) as selection:
            selection.gather(criteria)
            count = len(selection)
        return render_template("confirm.html", action=action, count=count, cause=cause, until=until)

    return actions


def _report(action: str, matched: int, done: int, endpoint: str, **where: Any) -> Response:
    return redirect(url_for(endpoint, **where, did=action, done=done, skipped=matched - done), 303)


def requested_cause() -> CauseName:
    return CauseName(*(request.args[name] for name in CauseName._fields))


def notification() -> str | None:
    """What the last button did. The URL holds only numbers, so a link cannot put words on the page."""
    if not (verb := _DONE.get(request.args.get("did", ""))):
        return None
    done, skipped = (request.args.get(name, 0, type=int) for name in ("done", "skipped"))
    rest = f" Left {counted(skipped, 'job')} whose state did not allow it." if skipped else ""
    return f"{verb} {counted(done, 'job')}.{rest}"
