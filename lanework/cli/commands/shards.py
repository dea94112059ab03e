"""`shards`: shows an app's shards, and raises their number."""

from dataclasses import astuple

import click

from lanework.cli import options, output
from lanework.cli.bare_output import print_json
from lanework.queues.shards.growth import description, growth
from lanework.values.wording import counted

_HEADERS = ("Shard", "Prefix", "Slot", "Primary", "Waiting", "Running", "Scheduled", "Dead", "Finished")


@click.command()
@click.argument("action", type=click.Choice(["set"]), required=False, metavar="[set N]")
@click.argument("count", type=int, required=False, metavar="")
@options.as_json
@options.connection
def shards(action: str | None, count: int | None, as_json: bool) -> None:
    """Show each shard's primary and load, or spread the app over N shards of a Redis Cluster.

    `set` needs the queues closed and drained, and names whatever else stands in its way. If it is cut short,
    run it again.
    """
    if action and count is None:
        raise click.UsageError("Say how many shards, as in: lanework shards set 12")
    client = options.open_app().store.client
    done = growth.grow(client, count) if count is not None else None
    states = description.describe(client)
    if as_json:
        return print_json({"shards": states, **(vars(done) if done else {})})
    rows = [["down" if cell is None else cell for cell in astuple(state)] for state in states]
    output.show(output.table("Shards", _HEADERS, rows))
    if action:
        output.say("")
        output.say(
            f"Moved {counted(done.moved_jobs, 'job')}, and kept {counted(done.keys, 'idempotency key')}. "
            "Run `lanework open` on each queue."
            if done
            else f"The app has {counted(count or 0, 'shard')} already."
        )
