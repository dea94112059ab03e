"""`job`: one job's runs and steps, and what an operator can change."""

from collections.abc import Sequence
from typing import Any

import click
from rich.console import Group, RenderableType

from lanework.cli import options, output, values
from lanework.cli.bare_output import print_json
from lanework.cli.options import explicit
from lanework.queues.history.attempts import Attempt, numbered
from lanework.queues.jobs.records import JobInfo, Phase, Status, StepInfo
from lanework.queues.reasons.why import Why
from lanework.tasks.job import Job
from lanework.tasks.shown_arguments import describe_arguments
from lanework.values.encoding.strict_json import parse_json
from lanework.values.errors import InvalidState, InvalidValue
from lanework.values.wording import duration

_SHOWN_ATTEMPTS = 25


@click.command()
@click.argument("job_id", metavar="ID", type=values.name)
@explicit("--retry", is_flag=True, help="Give a dead letter its attempts back.")
@explicit("--discard", is_flag=True, help="Give up on a dead letter, which frees its lane.")
@explicit("--cancel", is_flag=True, help="Cancel a job that is waiting or running.")
@explicit("--step-done", type=values.name, metavar="NAME", help="Record that this step has had its effect.")
@explicit("--result", metavar="JSON", help="What the step given to --step-done returns. By default null.")
@explicit("--redo-step", type=values.name, metavar="NAME", help="Have the next run do this step again.")
@explicit(
    "--force",
    is_flag=True,
    help="Retry a job whose failure was handled. Accept a step that it has no record of.",
)
@explicit("--show-args", is_flag=True, help="Print its arguments and log lines, which may hold secrets.")
@options.as_json
@options.connection
def job(
    job_id: str,
    retry: bool,
    discard: bool,
    cancel: bool,
    step_done: str | None,
    result: str | None,
    redo_step: str | None,
    force: bool,
    show_args: bool,
    as_json: bool,
) -> None:
    """Show why a job waits, and its attempts, steps and progress. Or change it.

    A step is changed first, so `--step-done label --retry` does both. Results are never shown.
    """
    if retry + discard + cancel > 1:
        raise click.UsageError("Give only one of --retry, --discard and --cancel.")
    if result is not None and not step_done:
        raise click.UsageError("--result goes with --step-done.")
    if step_done and step_done == redo_step:
        raise click.UsageError("A step cannot be both done and redone.")
    value = None if result is None else _step_result(result)
    app = options.open_app()
    handle = app.job(job_id)
    if step_done or redo_step:
        _override_steps(handle, step_done, value, redo_step, force)
    if retry:
        handle.retry(force=force)
    if discard:
        handle.discard()
    if cancel and not handle.cancel():
        state = "running in a chunk" if (status := handle.status()) is Status.STARTED else f"already {status}"
        raise InvalidState(f"Cannot cancel job {job_id}: it is {state}.")

    info, steps = handle.info(), handle.steps()
    timeline = app.store.timelines.read(info.id, with_logs=show_args)
    attempts, logs = [run.attempt for run in timeline.runs], {r.number: r.log for r in timeline.runs if r.log}
    arguments = describe_arguments(app, info.id) if show_args else None
    with app.store.partial_view():
        why = app.store.reasons.why(info)
    if as_json:
        shown = {"why": why, "attempts": attempts, "actions": timeline.actions, "steps": steps}
        return print_json(vars(info) | shown | ({"arguments": arguments, "logs": logs} if show_args else {}))
    output.show(
        _facts(info),
        _why(why),
        output.table("Arguments", ("", ""), arguments.items()) if arguments else None,
        _timeline(attempts),
        output.table("Operators", ("When", "What"), ((x.at, x.description) for x in timeline.actions)),
        _steps(steps),
        _traceback(info, attempts),
        *(_lines(f"Last log lines of run {number}", log) for number, log in logs.items()),
    )
    if cancel and info.phase is Phase.RUNNING:
        output.say("\nIts worker has been told to stop it.")


def _step_result(text: str) -> Any:
    try:
        return parse_json(text)
    except InvalidValue as error:
        raise click.UsageError(f"""--result takes JSON, so text needs quotes: '"text"'. {error}""") from None


def _override_steps(handle: Job[Any], done: str | None, result: Any, redo: str | None, force: bool) -> None:
    message, recorded = handle.info().message or "", [step.name for step in handle.steps()]
    for name in filter(None, (done, redo)):
        # A misspelled step would be recorded, and the real one left in doubt. A step whose lookup could not
        # tell has no record, but the job's error names it.
        if not (force or name in recorded or f"step {name!r}" in message):
            listing = f" It has: {', '.join(recorded)}." if recorded else ""
            raise InvalidState(
                f"Job {handle.id} has no record of step {name!r}.{listing} If that is its name, add --force."
            )
    if done:
        handle.mark_step_done(done, result)
    if redo and redo in recorded:
        handle.redo_step(redo)


def _facts(info: JobInfo) -> RenderableType | None:
    detail = info.reason if info.phase is Phase.CANCELED else info.phase and info.phase.description
    if info.phase is Phase.RUNNING:
        detail = "stopping" if info.stopping else None
    state = output.status(info) + output.plain(f" ({detail})" if detail and detail != info.status else "")
    times = {
        "Enqueued": info.created_at,
        "Due": info.due_at,
        "Expires": info.expires_at,
        "Ended": info.ended_at,
    }
    facts = {
        "Job": info.id,
        "Status": state,
        "Task": info.task,
        "Queue": info.queue,
        "Lane": info.lane,
        "Subject": info.subject,
        "Correlation id": info.correlation_id,
        "Idempotency key": info.idempotency_key,
        "Tenant": info.tenant,
        "Priority": info.priority,
        "Batch": info.batch,
        "After": ", ".join(info.after),
        **{name: at and f"{output.when(at)} ({output.ago(at)})" for name, at in times.items()},
        "Progress": info.progress and f"{_progress(*info.progress)} {info.progress_message or ''}".strip(),
        "Handled by": info.handled_by,
        "Last error": info.error and f"{info.error}: {info.message or ''}",
    }
    return output.table(None, ("", ""), ((output.plain(k, "dim"), v) for k, v in facts.items() if v))


def _why(why: Why) -> RenderableType | None:
    if why.cause in ("running", "ended"):
        return None
    return _lines("Why it waits", str(why))


def _progress(done: int, total: int | None) -> str:
    return f"{done:,} of {total:,} ({done * 100 // total}%)" if total else f"{done:,}"


def _timeline(attempts: Sequence[Attempt]) -> RenderableType | None:
    rows = [
        (
            output.plain(first) if each.runs == 1 else f"{first:,}-{first + each.runs - 1:,}",
            each.started_at,
            duration((each.ended_at - each.started_at).total_seconds())
            if each.started_at and each.ended_at and each.runs == 1
            else None,
            each.description,
            each.worker,
            output.clipped(f"{each.error}: {each.message or ''}" if each.error else each.message),
        )
        for first, each in numbered(attempts)
    ]
    return output.table(
        "Attempts",
        ("#", "Started", "Took", "Outcome", "Worker", "Why"),
        rows[-_SHOWN_ATTEMPTS:],
        spare=("Worker",),
    )


def _steps(steps: Sequence[StepInfo]) -> RenderableType | None:
    rows = (
        (each.name, output.plain(each.description, "" if each.done or each.waiting else "yellow"))
        for each in steps
    )
    return output.table("Steps", ("", ""), rows)


def _traceback(info: JobInfo, attempts: Sequence[Attempt]) -> RenderableType | None:
    text = next((each.traceback for each in reversed(attempts) if each.error), None)
    if info.phase is Phase.FINISHED or not text:
        return None
    return _lines("Last traceback", text)


def _lines(title: str, text: str) -> RenderableType:
    return Group(output.plain(title, "bold"), *(output.plain(f"  {x}") for x in text.splitlines()))
