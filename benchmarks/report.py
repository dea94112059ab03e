"""Tables of figures and verdicts, as Markdown."""

import math
from collections.abc import Iterable, Sequence

from benchmarks.adapters import ADAPTERS
from benchmarks.measures import ROWS
from benchmarks.results import Figure, Results
from benchmarks.targets import OURS, Row, Target, judge


def number(value: float) -> str:
    if math.isinf(value):
        return "past the cap"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)


def ranked(row: Row, results: Results) -> list[tuple[str, Figure]]:
    """Best first, and failures last."""
    sign = -1 if row.more_is_better else 1
    figures = results.get(row.key, {}).items()
    return sorted(figures, key=lambda each: (True, 0) if each[1].error else (False, sign * each[1].median))


def figures_table(rows: Iterable[Row], results: Results) -> str:
    lines = []
    for row in rows:
        for place, (queue, figure) in enumerate(ranked(row, results)):
            lines.append(["" if place else row.title, ADAPTERS[queue].title, *_cells(row, figure)])
    return table(["Measure", "Queue", "Median", "Spread", "Note"], lines)


def _cells(row: Row, figure: Figure) -> list[str]:
    if figure.error:
        return ["failed", "", figure.error]
    low, high = number(min(figure.values)), number(max(figure.values))
    spread = "one run" if len(figure.values) == 1 else f"{low} to {high}" if low != high else "none"
    median = number(figure.median) + ("" if math.isinf(figure.median) else f" {row.unit}")
    notes = [figure.note, f"at scale {figure.scale:g}" if figure.scale != 1 else ""]
    return [median, spread, ", ".join(filter(None, notes))]


def targets_table(rows: Iterable[Row], results: Results) -> str:
    lines = [_target_line(row, target, results) for row in rows for target in row.targets]
    return table(["Measure", "Lanework", "Target", "Result"], lines)


def _target_line(row: Row, target: Target, results: Results) -> list[str]:
    verdict = judge(row, target, results)
    unit = "times" if target.against else row.unit
    wanted = f"{target.relation} {number(target.bound)} {unit}"
    reached = "" if verdict.value is None else number(verdict.value)
    if verdict.value is not None and math.isfinite(verdict.value):
        reached += f" {unit}"
    if target.against == OURS:
        wanted += f' "{ROWS[target.in_row or row.key].title}"'
    elif target.against:
        wanted += f" {ADAPTERS[target.against].title if target.against in ADAPTERS else 'the best peer'}"
        reached += f" {ADAPTERS[verdict.rival].title}" if verdict.rival else ""
    outcome: str = "**missed**" if verdict.outcome == "missed" else verdict.outcome
    if verdict.failed_peers:
        outcome += f" ({', '.join(ADAPTERS[queue].title for queue in verdict.failed_peers)} failed)"
    return [row.title, reached, wanted, outcome]


def losses(rows: Iterable[Row], results: Results) -> list[str]:
    """A line for each row in which a peer is ahead of Lanework, whatever the target."""
    lines = []
    for row in rows:
        queues = [queue for queue, figure in ranked(row, results) if not figure.error]
        if OURS in queues and (ahead := queues[: queues.index(OURS)]):
            lines.append(f"- {row.title}: behind {', '.join(ADAPTERS[queue].title for queue in ahead)}.")
    return lines
