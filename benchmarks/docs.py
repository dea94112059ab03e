"""The generated part of docs/benchmarks.md, and its chart."""

import platform
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import chart
from benchmarks.adapters import ADAPTERS, LANEWORK
from benchmarks.environment import pinned_version
from benchmarks.measures import MEASURES, ROWS
from benchmarks.report import figures_table, losses, number, table, targets_table
from benchmarks.results import Results
from benchmarks.targets import OURS
from benchmarks.trial import fresh_trial

BEGIN = "<!-- From here to the end marker, `python -m benchmarks --write-docs` writes the page. -->"
END = "<!-- End of the generated part. -->"
METHOD = (
    "Every queue runs the same functions, on a fresh Redis, with job logging off. A job counts when its "
    "function writes a timestamp into shared memory, so no queue is trusted to count for itself. The first "
    "run of a drain tries one worker process and two, and the later runs repeat the better. The spread is "
    "from the lowest run to the highest."
)


def write(folder: Path, results: Results) -> None:
    page = folder / "benchmarks.md"
    folder.mkdir(exist_ok=True)
    old = page.read_text(encoding="utf-8") if page.exists() else "# Benchmarks\n"
    page.write_text(between_markers(old, _sections(results)), encoding="utf-8")
    (folder / "benchmarks.svg").write_text(chart.draw(results), encoding="utf-8")


def between_markers(page: str, generated: str) -> str:
    if BEGIN not in page and END not in page:
        page = f"{page.rstrip()}\n\n{BEGIN}\n{END}\n"
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"The page has lost a marker. It needs these lines, in order:\n{BEGIN}\n{END}")
    return f"{before}{BEGIN}\n\n{generated}\n\n{END}{after}"


def _sections(results: Results) -> str:
    parts = ["![Lanework beside its peers](benchmarks.svg)", _machine(results), METHOD]
    parts += ["## Targets", targets_table(ROWS.values(), results)]
    if lost := losses(ROWS.values(), results):
        parts += ["## Where a peer is ahead", "\n".join(lost)]
    parts += _capacity(results)
    parts.append("## Figures")
    for measure in MEASURES.values():
        if any(row.key in results for row in measure.rows):
            parts += [f"### `--only {measure.name}`", measure.method, figures_table(measure.rows, results)]
    queues = [
        [
            adapter.title,
            version("lanework") if adapter is LANEWORK else pinned_version(adapter.package),
            adapter.settings,
            adapter.in_a_crash,
        ]
        for adapter in ADAPTERS.values()
    ]
    parts += ["## The queues", table(["Queue", "Version", "Settings", "When a worker is killed"], queues)]
    return "\n\n".join(parts)


def _machine(results: Results) -> str:
    with fresh_trial(LANEWORK) as trial:
        server = trial.redis.info("server")
    redis = (
        f"Valkey {server['valkey_version']}"
        if "valkey_version" in server
        else f"Redis {server['redis_version']}"
    )
    days = sorted({figure.measured_at[:10] for figures in results.values() for figure in figures.values()})
    when = f"on {days[0]}" if len(days) == 1 else f"from {days[0]} to {days[-1]}"
    return (
        f"Measured {when} on {psutil.cpu_count()} cores ({_processor()}) with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()} and {redis}. "
        "Redis shares those cores, on loopback, with persistence off."
    )


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _capacity(results: Results) -> list[str]:
    figures = [results.get(key, {}).get(OURS) for key in ("enqueue-cpu", "redis-cpu", "idle-cpu")]
    medians = [figure.median for figure in figures if figure and not figure.error]
    if len(medians) < len(figures):
        return []
    enqueue, drain, fifty_idle = medians
    rate = 0.5e6 / (enqueue + drain)
    return [
        "## What one Redis carries",
        f"A job costs Redis {number(enqueue + drain)} µs: a single enqueue, and its share of a drain. "
        "Redis runs commands on one core, so at half of that core it carries about "
        f"{round(rate, -2):,.0f} jobs a second. With jobs of 100 ms on 8 threads, that keeps about "
        f"{round(rate / 80, -1):,.0f} worker processes busy. "
        "Treat both as upper bounds, because slow jobs are claimed in smaller batches than no-op jobs. "
        f"Idle workers take a tenth of the core when there are about {round(500 / fifty_idle, -1):,.0f}.",
    ]
