"""make chaos ARGS="--jobs 1000000 --faults 500". See docs/faults.md."""

import shutil
import tempfile
import time
from pathlib import Path

import click

from tests.chaos.run import report, run
from tests.chaos.soak import soak

_JOBS_A_SECOND, _SECONDS_A_FAULT = 2200, 0.9


@click.command(context_settings={"show_default": True})
@click.option("--jobs", type=click.IntRange(1), default=50_000)
@click.option("--faults", type=click.IntRange(0), default=40)
@click.option("--seed", default=1, help="Fixes the jobs and the plan of faults, but not their timing.")
@click.option("--duration", type=click.FloatRange(0), help="Seconds over which jobs and faults are spread.")
@click.option("--soak", "minutes", type=click.FloatRange(1), help="Watch memory for so many minutes instead.")
def main(jobs, faults, seed, duration, minutes):
    """Run real producers, workers and schedulers under faults, and check what they wrote down."""
    folder, began = Path(tempfile.mkdtemp(prefix="lanework-chaos-")), time.monotonic()
    click.echo(f"Seed {seed}. The history and the logs are in {folder}, and stay there if the run fails.")
    if minutes:
        verdict = soak(folder, seconds=minutes * 60, seed=seed)
    else:
        seconds = max(jobs / _JOBS_A_SECOND, faults * _SECONDS_A_FAULT) if duration is None else duration
        verdict = run(folder, jobs=jobs, faults=faults, seed=seed, seconds=seconds)
    verdict.figures["seconds in all"] = round(time.monotonic() - began)
    click.echo(report(verdict))
    if verdict.violations:
        raise SystemExit("FAILED")
    shutil.rmtree(folder)
    click.echo("PASSED")


main()
