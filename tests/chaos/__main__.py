"""make chaos ARGS="--jobs 1000000 --faults 500". See docs/faults.md."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import click

from tests.chaos import sharded
from tests.chaos.evidence import story
from tests.chaos.mutation.mutants import judge_all
from tests.chaos.run import report, run
from tests.chaos.soak import soak

_JOBS_A_SECOND, _SECONDS_A_FAULT = 1000, 0.9


@click.command(context_settings={"show_default": True})
@click.option("--jobs", type=click.IntRange(1), default=50_000)
@click.option("--faults", type=click.IntRange(0), default=40)
@click.option("--seed", default=1, help="Fixes the jobs and the plan of faults, but not their timing.")
@click.option("--duration", type=click.FloatRange(0), help="Seconds over which jobs and faults are spread.")
@click.option("--shards", type=click.IntRange(2), help="Run on a Cluster with so many shards.")
@click.option("--soak", "minutes", type=click.FloatRange(1), help="Watch memory for so many minutes instead.")
@click.option("--mutants", is_flag=True, help="Show instead that the checker fails each broken Lanework.")
@click.option(
    "--explain",
    type=(click.Path(exists=True, path_type=Path), int),
    metavar="FOLDER JOB",
    help="Show instead what happened to a job of a failed run, to its lane and to the fleet meanwhile.",
)
def main(jobs, faults, seed, duration, shards, minutes, mutants, explain):
    """Run real producers, workers and schedulers under faults, and check what they wrote down."""
    if explain:
        click.echo("\n".join(story(*explain)))
        return
    folder = Path(tempfile.mkdtemp(prefix="lanework-chaos-"))
    click.echo(f"Seed {seed}. The history and the logs are in {folder}, and stay there if the run fails.")
    if not (_try_mutants(folder) if mutants else _run(folder, jobs, faults, seed, duration, shards, minutes)):
        raise SystemExit("FAILED")
    shutil.rmtree(folder)
    click.echo("PASSED")


def _try_mutants(folder):
    wrong = 0
    for is_right, outcome in judge_all(folder):
        click.echo(f"{'ok' if is_right else 'WRONG':6}{outcome}")
        wrong += not is_right
    return not wrong


def _run(folder, jobs, faults, seed, duration, shards, minutes):
    began = time.monotonic()
    if minutes:
        verdict = soak(folder, seconds=minutes * 60, seed=seed)
    else:
        seconds = max(jobs / _JOBS_A_SECOND, faults * _SECONDS_A_FAULT) if duration is None else duration
        run_it = partial(sharded.run, shards=shards) if shards else run
        verdict = run_it(folder, jobs=jobs, faults=faults, seed=seed, seconds=seconds)
    verdict.figures["seconds in all"] = round(time.monotonic() - began)
    (folder / "report.txt").write_text(report(verdict, most_examples=None))
    click.echo(report(verdict))
    return not verdict.violations


main()
