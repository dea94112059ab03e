"""Tables of figures and ratios, as Markdown."""

import math
from collections.abc import Iterable, Sequence

from benchmarks.adapters import ADAPTERS
from benchmarks.measures import ROWS
from benchmarks.results import OURS, Figure, Results, Row

HEADLINES = (
    "drain",
    "async",
    "lanes",
    "in-flight",
    "bulk",
    "single",
    "redis-cpu",
    "p50",
    "memory",
    "recovery",
)
PEERS_ROW = {"async": "drain", "lanes": "drain"}
"""Only Lanework runs these rows, so they are compared with the peers' figures in another."""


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


def _median(row: Row, figure: Figure) -> str:
    return number(figure.median) + ("" if math.isinf(figure.median) else f" {row.unit}")


def _cells(row: Row, figure: Figure) -> list[str]:
    if figure.error:
        return ["failed", "", figure.error]
    low, high = number(min(figure.values)), number(max(figure.values))
    spread = "one run" if len(figure.values) == 1 else f"{low} to {high}" if low != high else "none"
    notes = [figure.note, f"at scale {figure.scale:g}" if figure.scale != 1 else ""]
    return [_median(row, figure), spread, ", ".join(filter(None, notes))]


def headline_table(rows: Iterable[Row], results: Results) -> str:
    """Lanework beside the best peer, for those of the rows that are headlines. Empty if there are none."""
    keys = {row.key for row in rows}
    lines = [line for key in HEADLINES if key in keys and (line := _headline(ROWS[key], results))]
    return table(["Measure", "Lanework", "Best peer", "Ratio", "Ahead"], lines) if lines else ""


def _headline(row: Row, results: Results) -> list[str] | None:
    ours = results.get(row.key, {}).get(OURS)
    peers = [each for each in ranked(ROWS[PEERS_ROW.get(row.key, row.key)], results) if each[0] != OURS]
    if not ours or not peers:
        return None
    (queue, best), failed = peers[0], [ADAPTERS[name].title for name, figure in peers if figure.error]
    cells = ["failed" if figure.error else _median(row, figure) for figure in (ours, best)]
    if not best.error:
        # A peer that failed might have been the best, so it is named too.
        cells[1] += f", {ADAPTERS[queue].title}" + (f" ({', '.join(failed)} failed)" if failed else "")
    if ours.error or best.error:
        return [row.title, *cells, "", ""]
    has_ratio = all(0 < figure.median < math.inf for figure in (ours, best))
    leader = OURS if (ours.median > best.median) == row.more_is_better else queue
    return [
        row.title,
        *cells,
        f"{ours.median / best.median:.2f}" if has_ratio else "",
        "" if ours.median == best.median else ADAPTERS[leader].title,
    ]


def losses(rows: Iterable[Row], results: Results) -> list[str]:
    """A line for each row in which a peer is ahead of Lanework."""
    lines = []
    for row in rows:
        queues = [queue for queue, figure in ranked(row, results) if not figure.error]
        if OURS in queues and (ahead := queues[: queues.index(OURS)]):
            lines.append(f"- {row.title}: behind {', '.join(ADAPTERS[queue].title for queue in ahead)}.")
    return lines
