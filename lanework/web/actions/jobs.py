"""Retry, discard, cancel and wake: for chosen jobs, for a cause, and for all that a list shows."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from flask import Blueprint, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.admin.admin import Action, Change
from lanework.queues.admin.selection import CauseName, Criteria, Selection, foresee
from lanework.queues.jobs.records import Status
from lanework.values.errors import InvalidValue
from lanework.values.wording import counted
from lanework.web.actions.replies import ask, report
from lanework.web.filters import task_of

_ACTIONS = "<any(retry,discard,cancel,wake):action>"
_MOST_CHOSEN, _MOST_READ, _SHOWN_MESSAGES = 500, 2000, 5


def add_routes(actions: Blueprint, app: App) -> None:
    @actions.route(f"/job/{_ACTIONS}", methods=["GET", "POST"])
    def job(action: str) -> str | Response:
        ids = [*dict.fromkeys(request.args.getlist("id"))]
        if not 0 < len(ids) <= _MOST_CHOSEN:
            raise InvalidValue(f"Choose from 1 to {_MOST_CHOSEN} jobs first.")
        only = app.store.jobs.info(ids[0]) if len(ids) == 1 else None
        is_forced = only and action == "retry" and request.args.get("force") == "1"
        with app.store.selections.new(Action.FORCE_RETRY if is_forced else Action(action)) as selection:
            if request.method == "POST":
                selection.take(ids)
                return _apply(action, selection, url_for("pages.job", job_id=ids[0]))
            infos = app.store.jobs.infos(ids)
            selection.take(
                each.id for each in infos if only or foresee(Action(action), each) is not each.status
            )
            subject = f"{task_of(only)} · {only.subject or only.id}" if only else "The jobs that you chose"
            return _question(app, action, selection, subject, is_forced=bool(is_forced))

    @actions.route("/cause/<any(retry,discard):action>", methods=["GET", "POST"])
    def cause(action: str) -> str | Response:
        cause = requested_cause()
        subject = f"{cause.error} in {cause.task or 'an unknown task'} on {cause.queue}"
        return _all_that_match(app, action, Criteria(cause=cause), subject, url_for("lists.dead_letters"))

    @actions.route(f"/all/{_ACTIONS}", methods=["GET", "POST"])
    def matching(action: str) -> str | Response:
        queue, task = request.args.get("queue"), request.args.get("task")
        criteria = Criteria((queue,) if queue else (), (task,) if task else (), spare_running=True)
        kind = {"cancel": "queued, deferred and scheduled jobs", "wake": "jobs that are backing off"}
        subject = f"All {kind.get(action, 'dead letters')} of {task or 'any task'} on {queue or 'any queue'}"
        return _all_that_match(app, action, criteria, subject, url_for("lists.jobs"))

    @actions.route("/batch/cancel", methods=["GET", "POST"])
    def batch() -> str | Response:
        info = app.store.batches.info(request.args["id"])
        if request.method == "POST":
            did = "cancel batch" if app.store.batches.cancel(info.id) else "batch complete"
            return report(did, url_for("pages.batch", batch_id=info.id))
        follows = [
            f"That cancels {counted(info.pending + info.dead, 'job')}, and cannot be undone.",
            info.callback_task and f"Its callback, {info.callback_task}, never runs.",
        ]
        return ask("Cancel this batch?", info.id, "cancel", follows)


def requested_cause() -> CauseName:
    return CauseName(*(request.args[name] for name in CauseName._fields))


def _all_that_match(app: App, action: str, criteria: Criteria, subject: str, back: str) -> str | Response:
    # Spare the jobs that come after the visitor was asked to confirm.
    until = request.form.get("until", type=int) or round(app.store.server.now().timestamp() * 1000)
    with app.store.selections.new(Action(action)) as selection:
        selection.find(replace(criteria, until=_end_of_millisecond(until)))
        if request.method == "POST":
            return _apply(action, selection, back)
        return _question(app, action, selection, subject, until)


def _apply(action: str, selection: Selection, back: str) -> Response:
    replies = Counter[Change | Status](reply for portion in selection.apply() for reply in portion.values())
    done, handled = replies[Change.DONE], replies[Change.HANDLED]
    return report(action, back, done=done, skipped=replies.total() - done - handled, handled=handled)


def _question(
    app: App, action: str, selection: Selection, subject: str, until: int = 0, *, is_forced: bool = False
) -> str:
    count, jobs = len(selection), app.store.jobs.infos([*islice(selection, _MOST_READ)])
    among = f" These figures are for the first {_MOST_READ:,}." if count > _MOST_READ else ""
    follows: list[object] = []
    if action in ("cancel", "discard"):
        dependents = sum(map(app.store.relatives.count_dependents, selection.portions()))
        running, calling = (
            sum(job.status is Status.STARTED for job in jobs),
            sum(bool(job.waits) for job in jobs),
        )
        follows = [
            "This cannot be undone. Such a job never runs again, its lane moves on, and its key is freed.",
            dependents
            and f"That also cancels {counted(dependents, 'dependent')}, and any that wait for those.",
            running and f"It stops {counted(running, 'running job')}.",
            calling and "A job that one of these has called is canceled too.",
        ]
    elif handled := sum(bool(job.handled_by) for job in jobs):
        outcome = "A retry does not do those again." if is_forced else "Those are skipped."
        follows = [
            f"A handler or a caller was told of {counted(handled, 'failure')}, "
            f"and may have undone its steps. {outcome}"
        ]
    messages = Counter(job.message or "" for job in jobs if job.status is Status.FAILED)
    if len(messages) > 1:
        follows.append(f"They died with {len(messages):,} different messages, so they may not all be alike.")
    noun = "dead letter" if action in ("retry", "discard") else "job"
    return ask(
        f"{action.capitalize()} {counted(count, noun)}?",
        subject,
        action,
        [*follows, among],
        hidden={"until": until} if until else None,
        messages=messages.most_common(_SHOWN_MESSAGES) if len(messages) > 1 else (),
    )


def _end_of_millisecond(milliseconds: int) -> datetime:
    seconds, rest = divmod(min(max(milliseconds, 0), 10**14), 1000)  # a form may hold any number
    return datetime.fromtimestamp(seconds, UTC).replace(microsecond=rest * 1000 + 999)
