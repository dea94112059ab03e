"""The pages' buttons. What cannot be undone is asked about first, on a page of its own."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.admin.admin import WHY_NOT_RETRIED, Action, Change
from lanework.queues.admin.selection import CauseName, Criteria
from lanework.queues.jobs.records import Status
from lanework.values.wording import counted

_DONE = {"retry": "Retried", "discard": "Discarded", "cancel": "Canceled"}


def blueprint(app: App) -> Blueprint:
    actions = Blueprint("actions", __name__, url_prefix="/change")

    def apply(action: str, job_id: str, endpoint: str, /, **where: Any) -> Response:
        is_forced = action == "retry" and request.args.get("force") == "1"
        replies = app.store.admin.change_jobs(Action.FORCE_RETRY if is_forced else Action(action), [job_id])
        return _report(action, Counter(replies), endpoint, **where)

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
        # Spare the jobs that die after the visitor was asked to confirm.
        until = request.form.get("until", type=int) or round(app.store.server.now().timestamp() * 1000)
        cause = requested_cause()
        criteria = Criteria(cause=cause, until=_end_of_millisecond(until))
        if request.method == "POST":
            return _report(
                action, app.store.selections.change_all(Action(action), criteria), "pages.dead_letters"
            )
        with app.store.selections.new(Action(action)) as selection:
            selection.find(criteria)
            count = len(selection)
        return render_template("confirm.html", action=action, count=count, cause=cause, until=until)

    return actions


def _report(action: str, replies: Counter[Change | Status], endpoint: str, **where: Any) -> Response:
    done, handled = replies[Change.DONE], replies[Change.HANDLED]
    skipped = replies.total() - done - handled
    return redirect(
        url_for(endpoint, **where, did=action, done=done, skipped=skipped, handled=handled or None), 303
    )


def _end_of_millisecond(milliseconds: int) -> datetime:
    seconds, rest = divmod(min(max(milliseconds, 0), 10**14), 1000)  # a form may hold any number
    return datetime.fromtimestamp(seconds, UTC).replace(microsecond=rest * 1000 + 999)


def requested_cause() -> CauseName:
    return CauseName(*(request.args[name] for name in CauseName._fields))


def notice() -> str | None:
    """What the last button did. The URL holds only numbers, so a link cannot put words on the page."""
    if not (verb := _DONE.get(request.args.get("did", ""))):
        return None
    done, skipped, handled = (request.args.get(name, 0, type=int) for name in ("done", "skipped", "handled"))
    rest = f" Left {counted(skipped, 'job')} whose state did not allow it." if skipped else ""
    if handled:
        rest += (
            f" Skipped {counted(handled, 'job')}: {WHY_NOT_RETRIED}. Each job's own page can force a retry."
        )
    return f"{verb} {counted(done, 'job')}.{rest}"
