"""Settling a step or a wait, and sending a signal."""

from typing import Any

from flask import Blueprint, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.jobs.records import Phase
from lanework.queues.operations import complete
from lanework.tasks.workflows.signals import WEEK, new_signal, send_signal
from lanework.values.encoding.strict_json import parse_json
from lanework.values.errors import InvalidState, InvalidValue
from lanework.values.wording import counted
from lanework.web.actions.replies import ask, report


def add_routes(actions: Blueprint, app: App) -> None:
    @actions.route("/step/<any(done,redo):action>", methods=["GET", "POST"])
    def step(action: str) -> str | Response:
        job, name = app.job(request.args["id"]), request.args["name"]
        info, steps = job.info(), {each.name: each for each in job.steps()}
        if name not in steps or steps[name].done:
            raise InvalidState(f"Job {job.id} has no step {name!r} that is left to settle.")
        is_last_doubt = not any(
            not (each.done or each.waiting or each.error) for n, each in steps.items() if n != name
        )
        retries = info.phase is Phase.DEAD and not info.handled_by and is_last_doubt
        run = {"run": str(info.started_at)}
        if request.method == "POST":
            # What the visitor found out was about the run that had last begun when they were asked.
            if request.form.get("run") != run["run"]:
                raise InvalidState(
                    f"Job {job.id} has run again since you were asked, so nothing was changed."
                )
            job.mark_step_done(name, _value()) if action == "done" else job.redo_step(name)
            if retries:
                job.retry()
            return report("step", url_for("pages.job", job_id=info.id))
        then = retries and "The job is then retried."
        if action == "redo":
            risk = "If it has already had its effect, it will have it twice."
            return ask("Do this step again?", name, "redo it", [risk, then], hidden=run)
        effect = "The job stops waiting for it." if steps[name].waiting else "The job will not do it."
        return ask(
            "Mark this as done?",
            name,
            "mark it done",
            [effect, then],
            hidden=run,
            value_label="What it returns",
        )

    @actions.route("/signal", methods=["GET", "POST"])
    def signal() -> str | Response:
        name = request.args["name"]
        if request.method == "POST":
            is_new = complete(send_signal(app.producer, new_signal(name, _value(), WEEK)))
            return report("signal" if is_new else "signal again", url_for("pages.overview"))
        follows = [
            f"It wakes {counted(app.store.workflows.count_waiting(name), 'job')}.",
            "The value stands for a week, so the real signal will change nothing if it comes meanwhile.",
        ]
        return ask("Send this signal?", name, "send it", follows, value_label="Its value")


def _value() -> Any:
    try:
        return parse_json(request.form.get("value", "").strip() or "null")
    except InvalidValue as error:
        raise InvalidValue(f"""The value is JSON, so text needs quotes: "text". {error}""") from None
