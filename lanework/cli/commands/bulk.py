"""`cancel` and `wake`, and the way in which they and `failed` choose jobs."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import click

from lanework.app import App
from lanework.cli import options, output, values
from lanework.cli.bare_output import print_json
from lanework.cli.commands.admin import require_queues
from lanework.cli.options import Decorator, explicit
from lanework.queues.admin.admin import WHY_NOT_RETRIED, Action, Change
from lanework.queues.admin.selection import Criteria, foresee
from lanework.queues.jobs.records import Status
from lanework.values.errors import InvalidValue, LaneworkError
from lanework.values.wording import counted

_SHOWN = 20
_HOW_TO_FORCE = "`lanework job ID --retry --force` retries one all the same."
_WORDS = {
    Action.CANCEL: ("Canceling", "Canceled", "job", "waiting or running"),
    Action.WAKE: ("Waking", "Woke", "job", "backing off"),
    Action.RETRY: ("Retrying", "Retried", "dead letter", "a dead letter"),
    Action.DISCARD: ("Discarding", "Discarded", "dead letter", "a dead letter"),
}


def selectors(since_means: str) -> Decorator[Any]:
    def several(flag: str, about: str) -> Decorator[Any]:
        return explicit(f"--{flag}", f"{flag}s", multiple=True, type=values.name, metavar="NAME", help=about)

    return options.together(
        several("queue", "Only jobs of this queue."),
        several("task", "Only jobs of this task."),
        several("error", "Only jobs whose last error is of this class."),
        explicit(
            "--since",
            type=values.past,
            metavar="TIME",
            help=f"Only jobs that {since_means} since then: 10m, 2h or 2030-01-31T09:00Z.",
        ),
    )


def choice_of_jobs(since_means: str) -> Decorator[Any]:
    return options.together(
        click.argument("ids", nargs=-1, type=values.name, metavar="[ID]..."),
        selectors(since_means),
        explicit("--all", "everything", is_flag=True, help="Every job that this command can act on."),
        explicit("--dry-run", is_flag=True, help="Show what would be done, and change nothing."),
        options.as_json,
        options.connection,
    )


@click.command()
@choice_of_jobs("were enqueued")
def cancel(**given: Any) -> None:
    """Cancel jobs that are waiting or running."""
    act(Action.CANCEL, **given)


@click.command()
@choice_of_jobs("last ran")
def wake(**given: Any) -> None:
    """Run jobs that are backing off now, as after a rollback."""
    act(Action.WAKE, **given)


def act(
    action: Action,
    ids: Sequence[str],
    queues: tuple[str, ...],
    tasks: tuple[str, ...],
    errors: tuple[str, ...],
    since: timedelta | datetime | None,
    everything: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    criteria = Criteria(queues, tasks, errors, since)
    if [bool(ids), criteria != Criteria(), everything].count(True) != 1:
        raise click.UsageError(
            "Say which jobs in one way: by id, or with --queue, --task, --error and --since, or with --all."
        )
    app = options.open_app()
    if ids:
        return _act_on_ids(app, action, ids, dry_run, as_json)
    require_queues_or_scheduled(app, queues)
    with app.store.selections.new(action) as selection:
        with output.progress("Looking") as advance:
            selection.find(criteria, advance)
        if dry_run:
            handled = (
                sum(map(partial(_count_handled, app), selection.portions())) if action is Action.RETRY else 0
            )
            return _report(
                app, action, len(selection), None, list(islice(selection, _SHOWN)), as_json, handled
            )
        replies: Counter[Change | Status] = Counter()
        try:
            with output.progress(_WORDS[action][0], len(selection)) as advance:
                for results in selection.apply():
                    replies.update(results.values())
                    advance(len(results))
        except (LaneworkError, KeyboardInterrupt):
            output.say(f"Stopped after {replies[Change.DONE]:,} of {len(selection):,} jobs.", stderr=True)
            raise
        _report(app, action, len(selection), replies[Change.DONE], [], as_json, replies[Change.HANDLED])


def _count_handled(app: App, ids: Sequence[str]) -> int:
    return sum(bool(info.handled_by) for info in app.store.jobs.infos(ids))


def require_queues_or_scheduled(app: App, names: Sequence[str]) -> None:
    """As `require_queues`, but a queue may also be known only by its jobs in rq-scheduler's schedule."""
    try:
        require_queues(app, names)
    except InvalidValue:
        scheduled = {job.queue for job in app.store.schedules.one_off_jobs()}
        require_queues(app, [name for name in names if name not in scheduled])


def _act_on_ids(app: App, action: Action, given: Sequence[str], dry_run: bool, as_json: bool) -> None:
    ids = list(dict.fromkeys(app.store.jobs.real_id(job_id) for job_id in given))
    if dry_run:
        found = {info.id: info for info in app.store.jobs.infos(ids)}
        results = [foresee(action, info) for info in map(found.get, ids)]
    else:
        with app.store.selections.new(action) as selection:
            selection.take(ids)
            by_id = {job_id: result for portion in selection.apply() for job_id, result in portion.items()}
        results = [by_id[job_id] for job_id in ids]
    fit = [job_id for job_id, result in zip(ids, results, strict=True) if result is Change.DONE]
    _report(app, action, len(fit), None if dry_run else len(fit), fit[:_SHOWN], as_json)
    for job_id, result in zip(ids, results, strict=True):
        if result is Change.MISSING:
            output.say(f"Error: There is no job {job_id!r}.", stderr=True)
        elif result is Change.HANDLED:
            output.say(
                f"Error: Job {job_id} was not retried: {WHY_NOT_RETRIED}. {_HOW_TO_FORCE}", stderr=True
            )
        elif result is not Change.DONE:
            output.say(f"Error: Job {job_id} is {result}, not {_WORDS[action][3]}.", stderr=True)
    if len(fit) < len(ids):
        raise click.exceptions.Exit(1)


def _report(
    app: App,
    action: Action,
    matched: int,
    done: int | None,
    first: list[str],
    as_json: bool,
    handled: int = 0,
) -> None:
    """`done` is None for a dry run."""
    _, past, noun, _ = _WORDS[action]
    skip = "Would skip" if done is None else "Skipped"
    skipped = f" {skip} {handled:,}: {WHY_NOT_RETRIED}. {_HOW_TO_FORCE}" if handled else ""
    if as_json:
        sample: dict[str, object] = {"first": first} if done is None else {}
        sample |= {"handled": handled} if handled else {}
        print_json(
            {"action": action, "dry_run": done is None, "matched": matched, "changed": done or 0} | sample
        )
    elif done is None:
        jobs = output.jobs_table(app.store.jobs.infos(first), more=matched - len(first))
        output.show(
            jobs,
            output.plain(f"Would {action} {counted(matched - handled, noun)}.{skipped} Nothing was changed."),
        )
    else:
        moved_on = matched - done - handled
        rest = f" Another {moved_on:,} had moved on meanwhile." if moved_on else ""
        output.say(f"{past} {counted(done, noun)}.{skipped}{rest}")
