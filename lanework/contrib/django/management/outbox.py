"""`manage.py lanework outbox ...`"""

import click

from lanework.contrib.django.transactions import transactions
from lanework.contrib.outbox import Outbox
from lanework.values.errors import JobNotFound
from lanework.workers.logs import printable


@click.group(invoke_without_command=True)
@click.pass_context
def outbox(context: click.Context) -> None:
    """List the committed jobs that Redis does not have yet."""
    if context.invoked_subcommand:
        return
    is_empty = True
    for alias, box in transactions.outboxes.items():
        for row in box.rows():
            is_empty, state = False, "set aside" if row.set_aside else "waiting"
            line = f"{row.job_id}  {alias}  {row.task}  {row.age:.0f} s  {state}  {row.refusal}"
            click.echo(printable(line.rstrip()))
    if is_empty:
        click.echo("The outbox is empty.")


@outbox.command()
def relay() -> None:
    """Send what can be sent now."""
    for box in transactions.outboxes.values():
        box.relay()


@outbox.command()
@click.argument("job_id")
def retry(job_id: str) -> None:
    """Offer a job that was set aside to Redis again."""
    _outbox_of(job_id).retry(job_id)


@outbox.command()
@click.argument("job_id")
def discard(job_id: str) -> None:
    """Give up on a job that was set aside."""
    _outbox_of(job_id).discard(job_id)


def _outbox_of(job_id: str) -> Outbox:
    for box in transactions.outboxes.values():
        if box.unsent(job_id):
            return box
    raise JobNotFound(f"There is no job {job_id!r} in the outbox.")
