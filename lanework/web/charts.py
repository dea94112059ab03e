"""SVG paths for the charts of a queue and of a task, in a box of 600 by 100."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from lanework.queues.reports.histograms import Histogram
from lanework.queues.reports.time_series import Sample

_WIDTH, _HEIGHT, _BAR = 600, 100, 7
_LONGEST_STEP = 25  # two and a half minutes: over a longer silence, a line would be a guess


@dataclass(frozen=True)
class Charts:
    waiting_line: str
    waiting_area: str
    most_waiting: int
    finished_bars: str
    failed_bars: str
    most_runs: float


def draw(samples: Sequence[Sample], now: datetime) -> Charts:
    most_waiting = max((sample.waiting for sample in samples), default=0)
    most_runs = max((sample.finished + sample.failed for sample in samples), default=0)
    stretches: list[list[tuple[float, float]]] = []
    finished = failed = ""
    for sample in samples:
        x = min(max(_WIDTH * (1 - (now - sample.at).total_seconds() / 3600), 0), _WIDTH)
        if not stretches or x - stretches[-1][-1][0] > _LONGEST_STEP:
            stretches.append([])
        stretches[-1].append((x, _HEIGHT - _height(sample.waiting, most_waiting)))
        failures = _height(sample.failed, most_runs)
        failed += _bar(x, _HEIGHT, failures)
        finished += _bar(x, _HEIGHT - failures, _height(sample.finished, most_runs))
    # The first point comes twice, so that a lone one shows as a dot.
    lines = ["M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in [points[0], *points]) for points in stretches]
    areas = [f"{line}V{_HEIGHT}H{points[0][0]:.1f}Z" for line, points in zip(lines, stretches, strict=True)]
    return Charts("".join(lines), "".join(areas), most_waiting, finished, failed, most_runs)


@dataclass(frozen=True)
class PercentileChart:
    lines: dict[int, str]
    dots: dict[int, str]
    peak: float


def draw_percentiles(slots: Sequence[Histogram], percents: Iterable[int]) -> PercentileChart:
    """A slot in which nothing was timed leaves a gap."""
    values = {percent: [slot.percentile(percent) for slot in slots] for percent in percents}
    peak = max((value or 0 for row in values.values() for value in row), default=0)
    lines, dots = dict.fromkeys(values, ""), dict.fromkeys(values, "")
    for percent, row in values.items():
        for index, value in enumerate(row):
            if value is not None:
                point = f"{_WIDTH * index / (len(row) - 1):.1f} {_HEIGHT - _height(value, peak):.1f}"
                lines[percent] += ("L" if index and row[index - 1] is not None else "M") + point
                dots[percent] += f"M{point}h0"
    return PercentileChart(lines, dots, peak)


def _height(value: float, most: float) -> float:
    """One failure among thousands of runs must still show."""
    return max(_HEIGHT * value / most, 2) if value else 0


def _bar(right: float, bottom: float, height: float) -> str:
    return f"M{max(right - _BAR, 0):.1f} {bottom:.1f}v{-height:.1f}h{_BAR}v{height:.1f}z" if height else ""
