"""Pausing, resuming, closing and opening queues, tasks, limits and schedules."""

from typing import Literal

from flask import Blueprint, g, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.values.errors import InvalidValue
from lanework.values.names import is_plain
from lanework.values.wording import counted
from lanework.web.actions.replies import ask, report

_Switch = Literal["pause", "resume"]


def add_routes(actions: Blueprint, app: App) -> None:
    @actions.route("/queue/<any(pause,resume,close,open):action>", methods=["GET", "POST"])
    def queue(action: Literal[_Switch, "close", "open"]) -> str | Response:
        name = _plain_name()
        if request.method == "POST":
            app.store.admin.switch_queue(action, name)
            return _report(action)
        with app.store.partial_view() as g.shards_down:
            (state,) = app.store.queues.states([name])
        waiting, running = (
            counted(state.ready + state.deferred, "waiting job"),
            counted(state.running, "running job"),
        )
        follows = {
            "pause": f"That holds {waiting}, and lets {running} end. Producers can still enqueue.",
            "close": f"Every enqueue is then refused. It still works through {waiting}.",
        }
        return ask(f"{action.capitalize()} this queue?", name, action, [follows.get(action)])

    @actions.route("/task/<any(pause,resume):action>", methods=["GET", "POST"])
    def task(action: _Switch) -> str | Response:
        name = request.args["name"]
        if request.method == "POST":
            app.store.admin.switch_task(action, name)
            return _report(action)
        with app.store.partial_view() as g.shards_down:
            totals = [each for each in app.store.stats.by_task() if each.task == name]
        unended = max(sum(each.accepted - each.finished - each.canceled for each in totals), 0)
        follows = f"It has {counted(unended, 'job')} yet to end. None starts, and each holds up its lane."
        return ask(f"{action.capitalize()} this task?", name, action, [action == "pause" and follows])

    @actions.route("/limit/resume", methods=["GET", "POST"])
    def limit() -> str | Response:
        name = _plain_name()
        if request.method == "POST":
            app.store.limits.resume(name)
            return _report("resume")
        waiting = sum(each.waiting for each in app.limit_states() if each.name == name)
        follows = f"That ends its pause and closes its breakers. {counted(waiting, 'job')} may then try."
        return ask("Resume this limit?", name, "resume", [follows])

    @actions.route("/schedule/<any(pause,resume,run):action>", methods=["GET", "POST"])
    def schedule(action: Literal[_Switch, "run"]) -> str | Response:
        store, name = app.store, request.args["name"]
        entry = store.schedules.find(name)
        if request.method != "POST":
            follows = {
                "run": "That enqueues 1 job, even if the last has not ended. Its own ticks go on.",
                "pause": "It enqueues no job until you resume it, and those ticks are not made up for.",
            }
            return ask(f"{action.capitalize()} this schedule?", entry.name, action, [follows.get(action)])
        if action == "run":
            store.ticks.fire_now(entry, int(store.server.now().timestamp()))
        else:
            store.schedules.switch(action, name)
        return _report(action)


def _plain_name() -> str:
    if not is_plain(name := request.args["name"]):
        raise InvalidValue(f"No queue or limit can have the name {name!r}.")
    return name


def _report(action: str) -> Response:
    return report(action, url_for("pages.overview"))
