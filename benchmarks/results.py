"""Figures, and the file that keeps the latest one for each row and queue."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path


@dataclass
class Figure:
    values: list[float] = field(default_factory=list)
    """One for each run. Infinity means that it had not happened when the wait was given up."""
    note: str = ""
    error: str = ""
    scale: float = 1.0
    measured_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def median(self) -> float:
        return statistics.median(self.values)


Results = dict[str, dict[str, Figure]]
"""By row, then by queue."""


def load(path: Path) -> Results:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {row: {queue: Figure(**each) for queue, each in figures.items()} for row, figures in saved.items()}


def merge_into(path: Path, new: Results) -> None:
    results = load(path)
    for row, figures in new.items():
        results.setdefault(row, {}).update(figures)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(results, default=asdict, indent=1) + "\n")
    draft.replace(path)
