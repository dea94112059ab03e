"""What all the rules share."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

VIOLATIONS = (
    "lost",
    "out of order",
    "overlapping",
    "doubled step effects",
    "steps repeated blindly",
    "steps skipped",
    "limits exceeded",
    "unexplained repeats",
    "attempts lost",
    "unexplained dead letters",
    "second jobs for one key",
    "run though refused",
    "run early",
    "interrupted threads used again",
    "cleanups cut short",
    "work that outlived its run",
    "cancels that were not true",
    "results lost",
    "runs not recorded",
    "edits missed",
    "workflows that went astray",
    "handlers missed or doubled",
    "locks held twice",
    "ticks doubled",
)


@dataclass
class Verdict:
    figures: Counter = field(default_factory=Counter)
    violations: dict = field(default_factory=lambda: defaultdict(list))


class Run(NamedTuple):
    job: int
    pid: int
    member: int
    began: float
    attempt: int


class Rules:
    """A method `on_<event>` gets each such record: its position, and then its fields after the event."""

    def __init__(self, setting, verdict):
        self.setting, self.figures, self._violations = setting, verdict.figures, verdict.violations

    def flag(self, violation, example):
        self._violations[violation].append(example)

    def conclude(self):
        """Called after the last record."""
