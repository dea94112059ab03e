"""The generated part of docs/benchmarks.md, and its chart."""

from collections.abc import Iterable
from pathlib import Path

from benchmarks import chart
from benchmarks.adapters import ADAPTERS
from benchmarks.adapters.base import Adapter
from benchmarks.environment import BASELINE_COMMIT, pins_of
from benchmarks.measures import MEASURES, ROWS, shards
from benchmarks.report import HEADLINES, figures_table, headline_table, losses, number, ranked_peers, table
from benchmarks.results import OURS, Conditions, Results, Row

BEGIN = "<!-- From here to the end marker, `python -m benchmarks --write-docs` writes the page. -->"
END = "<!-- End of the generated part. -->"
RATIOS = (
    "The ratio is Lanework's median divided by the best peer's. For jobs/s more is better, and for the rest "
    "less is. {lanes} each runs `def` or `async def` jobs, whichever it is faster at."
)
NO_PEER_IN_LANES = "All three drains use the same figure for the peers. No peer has lanes, and"
A_PEER_IN_LANES = "Rows with lanes have only the peers that keep order. Of the Python peers,"
UNORDERED = "No peer keeps order, so the ratios are to their unordered rates."
METHOD = (
    "Redis shares the cores with the workers, on loopback, with persistence off. Every queue runs the same "
    "functions, on a fresh Redis, with job logging off. A job counts when its function writes a timestamp "
    "into shared memory, so no queue is trusted to count for itself. The first run of a drain tries one "
    "worker process and two, and the later runs use whichever was faster. The spread is from the lowest run "
    "to the highest."
)
SHARDS = (
    "On a Redis Cluster, the busiest primary sets an app's limit. Here the same jobs, each with a lane, an "
    f"idempotency key and a step, run on one Redis and on Clusters with {shards.SHARDS} shards. The CPU "
    "covers a bulk enqueue and the drain, and is divided by all of the app's jobs. "
    "[`--only shards`](#--only-shards) has the method and the parts."
)
WORKED_OUT = (
    "The last column is worked out, not measured, because all the servers and workers share one machine's "
    "cores. It is the rate at which the busiest primary would use half of a core. It assumes a core for each "
    "primary, enough workers, and many lanes of about the same size. Replicas, persistence, single enqueues "
    "and jobs that are claimed in smaller batches all cost more."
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
    headlines = [ROWS[key] for key in HEADLINES if key in results]
    peer_in_lanes = ranked_peers(ROWS["lanes"], results)
    ratios = RATIOS.format(lanes=A_PEER_IN_LANES if peer_in_lanes else NO_PEER_IN_LANES)
    parts = [headline_table(headlines, results), f"{ratios} {measured(headlines, results)}".strip()]
    parts.append("![Lanework beside its peers](benchmarks.svg)")
    if lost := losses(ROWS.values(), results):
        parts += ["## Where a peer is ahead", "\n".join(lost)]
    parts += [*_capacity(results), *_shards(results)]
    machines = _machines(ROWS.values(), results)
    parts += ["## Figures", f"The machine has {machines[0]}. {METHOD}" if len(machines) == 1 else METHOD]
    for measure in MEASURES.values():
        if any(row.key in results for row in measure.rows):
            caveat = f" {UNORDERED}" if measure.name == "lanes" and not peer_in_lanes else ""
            method = f"{measure.method}{caveat} {measured(measure.rows, results)}"
            if len(machines) > 1:
                method += f" Machine: {'; '.join(_machines(measure.rows, results))}."
            parts += [f"### `--only {measure.name}`", method, figures_table(measure.rows, results)]
    queues = [
        [
            adapter.title,
            _version(adapter),
            adapter.settings,
            adapter.in_a_crash,
        ]
        for adapter in ADAPTERS.values()
        if any(adapter.name in figures for figures in results.values())
    ]
    parts += ["## The queues", table(["Queue", "Version", "Settings", "When a worker is killed"], queues)]
    return "\n\n".join(parts)


def _version(adapter: Adapter) -> str:
    if adapter.environment is None:
        return "Given with each set"
    if adapter.is_lanework:
        return f"Commit {BASELINE_COMMIT[:7]}"
    return pins_of(adapter.environment)[adapter.package]


def measured(rows: Iterable[Row], results: Results) -> str:
    """Says when, and on which release, the rows were measured. Where they differ, it says which are which."""
    groups: dict[str, list[tuple[Row, str]]] = {}
    for row in rows:
        for queue, figure in results.get(row.key, {}).items():
            groups.setdefault(_when(figure.conditions), []).append((row, queue))
    if not groups:
        return ""
    usual, *others = sorted(groups, key=lambda when: -len(groups[when]))
    exceptions = [f"{_name(groups[when], results)} {when}" for when in others]
    return f"Measured {usual}" + (f", except for {'; and '.join(exceptions)}." if exceptions else ".")


def _when(conditions: Conditions) -> str:
    return f"on {conditions.day}, with Lanework {conditions.release}"


def _name(figures: list[tuple[Row, str]], results: Results) -> str:
    """Names the rows, and the queues too unless the figures are all that those rows have."""
    rows = list(dict.fromkeys(row for row, _ in figures))
    names = ", ".join(f'"{row.title}"' for row in rows)
    if len(figures) == sum(len(results[row.key]) for row in rows):
        return names
    return f"{names} ({', '.join(dict.fromkeys(ADAPTERS[queue].title for _, queue in figures))})"


def _machines(rows: Iterable[Row], results: Results) -> list[str]:
    return sorted({figure.conditions.machine for row in rows for figure in results.get(row.key, {}).values()})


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


def _shards(results: Results) -> list[str]:
    lines = []
    for primaries, rows in shards.ROWS.items():
        figures = {name: results.get(row.key, {}).get(OURS) for name, row in rows.items()}
        medians = {name: figure.median for name, figure in figures.items() if figure and not figure.error}
        if len(medians) < len(figures):
            return []
        lines.append(
            [
                f"{primaries} primaries" if primaries > 1 else "One Redis",
                f"{number(medians['cpu'])} µs",
                f"{medians['ratio']:.2f}" if "ratio" in medians else "",
                f"{medians['spread']:.1f}%" if "spread" in medians else "",
                f"{round(0.5e6 / medians['cpu'], -2):,.0f}",
            ]
        )
    header = [
        "Servers",
        "The busiest's CPU a job",
        "Against one Redis",
        "Memory furthest from the mean",
        "Jobs a second, worked out",
    ]
    return ["## Shards", SHARDS, table(header, lines), WORKED_OUT]
