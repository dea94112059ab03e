"""`tick`: runs a schedule now."""

import click

from lanework.cli import options, values
from lanework.cli.bare_output import print_json, print_line


@click.command()
@click.argument("schedule", type=values.name)
@options.as_json
@options.connection
def tick(schedule: str, as_json: bool) -> None:
    """Enqueue a schedule's job now, besides its own ticks."""
    store = options.open_app().store
    job_id = store.ticks.fire_now(store.schedules.find(schedule), int(store.server.now().timestamp()))
    print_json({"id": job_id}) if as_json else print_line(job_id)
