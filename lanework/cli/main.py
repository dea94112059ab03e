"""The `lanework` command."""

from typing import Any

import click

from lanework.tasks.errors import LaneworkError
from lanework.workers import logs
from lanework.workers.loading import load_app
from lanework.workers.scheduler import run_scheduler
from lanework.workers.settings import WorkerSettings, default_max_memory, default_processes
from lanework.workers.supervisor import Supervisor


@click.group()
def cli() -> None:
    """A Redis task queue."""


@cli.command()
@click.argument("queues", nargs=-1)
@click.option("-A", "--app", envvar="LANEWORK_APP", required=True)
@click.option("--processes", type=int)
@click.option("--threads", default=8)
@click.option("--async-jobs", default=1000)
@click.option("--max-memory", type=int)
@click.option("--shutdown-grace", default=25.0)
@click.option("--burst", is_flag=True)
@click.option("--rescue", is_flag=True, hidden=True)
@click.option("--log-level", default="info", envvar="LANEWORK_LOG_LEVEL")
@click.option("--log-format", default="text", envvar="LANEWORK_LOG_FORMAT")
def worker(**options: Any) -> None:
    options["processes"] = options["processes"] or default_processes()
    options["max_memory"] = options["max_memory"] or default_max_memory(options["processes"])
    settings = WorkerSettings(**options)
    app = load_app(settings.app)
    logs.configure(settings.log_level, settings.log_format)
    Supervisor(app, settings).run()


@cli.command()
@click.option("-A", "--app", envvar="LANEWORK_APP", required=True)
@click.option("--log-level", default="info", envvar="LANEWORK_LOG_LEVEL")
@click.option("--log-format", default="text", envvar="LANEWORK_LOG_FORMAT")
def scheduler(**options: Any) -> None:
    settings = WorkerSettings(**options)
    app = load_app(settings.app)
    logs.configure(settings.log_level, settings.log_format)
    run_scheduler(app, settings)


def main() -> None:
    try:
        cli()
    except LaneworkError as error:
        raise SystemExit(f"Error: {error}") from None
