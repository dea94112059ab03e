"""`pause`, `resume`, `close` and `open`."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any, Literal

import click

from lanework.app import App
from lanework.cli import options, output, values
from lanework.cli.bare_output import print_json
from lanework.cli.options import Decorator
from lanework.values.errors import InvalidValue
from lanework.values.names import plain_name, task_name

_RESULTS = {
    "pause": "is paused. Running jobs go on, and workers start no more.",
    "resume": "is not paused.",
    "close": "is closed. Producers are refused, and waiting jobs still run.",
    "open": "is open.",
}

_queues: Decorator[Any] = click.argument("queues", nargs=-1, type=values.name, metavar="[QUEUE]...")
_tasks: Decorator[Any] = options.explicit(
    "--task", "tasks", multiple=True, type=values.name, metavar="NAME", help="A task, in all queues."
)
_schedules: Decorator[Any] = options.explicit(
    "--schedule", "schedules", multiple=True, type=values.name, metavar="NAME", help="A schedule."
)
_common: Decorator[Any] = options.together(
    options.explicit("--force", is_flag=True, help="Accept a name that is not in use yet."),
    options.as_json,
    options.connection,
)


@click.command()
@_queues
@_tasks
@_schedules
@_common
def pause(**given: Any) -> None:
    """Stop the jobs of a queue or a task from starting, or a schedule from ticking."""
    _set_flag("pause", **given)


@click.command()
@_queues
@_tasks
@_schedules
@options.explicit(
    "--limit",
    "limits",
    multiple=True,
    type=values.name,
    metavar="NAME",
    help="A limit. Its breakers close too.",
)
@_common
def resume(**given: Any) -> None:
    """Undo a pause."""
    _set_flag("resume", **given)


@click.command()
@_queues
@_common
def close(**given: Any) -> None:
    """Refuse new jobs for a queue."""
    _set_flag("close", **given)


@click.command("open")
@_queues
@_common
def reopen(**given: Any) -> None:
    """Accept new jobs for a queue again."""
    _set_flag("open", **given)


def _set_flag(
    action: Literal["pause", "resume", "close", "open"],
    queues: Sequence[str],
    force: bool,
    as_json: bool,
    tasks: Sequence[str] = (),
    schedules: Sequence[str] = (),
    limits: Sequence[str] = (),
) -> None:
    if not (queues or tasks or schedules or limits):
        raise click.UsageError(f"Name the queue to {action}.")
    queues, tasks = [plain_name(each, "The queue's name") for each in queues], list(map(task_name, tasks))
    app = options.open_app()
    if not force:
        advice = " If it is yet to come, add --force."
        with app.store.partial_view():
            require_queues(app, queues, advice)
            _require("task", tasks, {*app.tasks, *app.store.registry.known_tasks()}, advice)
        if limits:
            _require("limit", limits, {each.name for each in app.limit_states()}, advice)
    if schedules:
        _require("schedule", schedules, {each.name for each in app.schedules.list()}, "")
    for name in schedules:
        app.store.schedules.switch("pause" if action == "pause" else "resume", name)
    for name in limits:
        app.store.limits.resume(name)
    for queue in queues:
        app.store.admin.switch_queue(action, queue)
    for task in tasks:
        app.store.admin.switch_task("pause" if action == "pause" else "resume", task)
    if as_json:
        others = {name: names for name, names in (("schedules", schedules), ("limits", limits)) if names}
        return print_json({"action": action, "queues": queues, "tasks": tasks, **others})
    for kind, names in (("Queue", queues), ("Task", tasks), ("Limit", limits)):
        for name in names:
            output.say(f"{kind} {name} {_RESULTS[action]}")
    for name in schedules:
        output.say(
            f"Schedule {name} {'is paused, and skips its ticks' if action == 'pause' else 'is not paused'}."
        )


def require_queues(app: App, names: Sequence[str], advice: str = "") -> None:
    """Refuses an unknown name, so that a misspelled queue is not reported as paused, or as empty."""
    known = {*app.queue_names(), *(state.name for state in app.store.queues.states())}
    known |= {state.name for state in app.store.queues.states(names) if state.paused or state.closed}
    _require("queue", names, known, advice)


def _require(kind: str, names: Sequence[str], known: Collection[str], advice: str) -> None:
    for name in names:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InvalidValue(f"There is no {kind} {name!r}.{hint}{advice}")
