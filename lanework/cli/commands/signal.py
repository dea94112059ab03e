"""`signal`: wakes the jobs that wait for a name."""

import click

from lanework.cli import options, values
from lanework.cli.bare_output import print_json, print_line
from lanework.tasks.workflows.signals import WEEK
from lanework.values.encoding.strict_json import parse_json
from lanework.values.errors import InvalidValue


@click.command()
@click.argument("name", type=values.name)
@click.argument("value", default="null", metavar="[JSON]")
@options.explicit(
    "--keep", type=values.duration, metavar="TIME", help="For how long the value stands. By default 7d."
)
@options.as_json
@options.connection
def signal(name: str, value: str, keep: float | None, as_json: bool) -> None:
    """Wake the jobs that wait for a signal, now or later."""
    try:
        parsed = parse_json(value)
    except InvalidValue as error:
        raise click.UsageError(f"""The value is JSON, so text needs quotes: '"text"'. {error}""") from None
    is_new = options.open_app().signal(name, parsed, keep=WEEK if keep is None else keep)
    if as_json:
        return print_json({"name": name, "duplicate": not is_new})
    print_line("Sent the signal." if is_new else "That signal already has a value, so nothing was changed.")
