"""The rows of the report, and how Lanework's figure is judged against a target."""

import math
import operator
from dataclasses import dataclass
from typing import Literal

from benchmarks.results import Results

OURS = "lanework"
BEST_PEER = "best peer"
_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt, "over": operator.gt}


@dataclass(frozen=True)
class Target:
    """A bound on Lanework's figure or, with `against`, on its ratio to that queue's figure."""

    relation: Literal["at least", "at most", "under", "over"]
    bound: float
    against: str | None = None
    in_row: str | None = None
    """Where the other figure stands, if not in the same row."""


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    unit: str
    targets: tuple[Target, ...] = ()

    @property
    def more_is_better(self) -> bool:
        return self.unit == "jobs/s"


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["met", "missed", "failed", "not measured"]
    value: float | None = None
    rival: str | None = None
    failed_peers: tuple[str, ...] = ()
    """Peers that might have been the best."""


def judge(row: Row, target: Target, results: Results) -> Verdict:
    ours = results.get(row.key, {}).get(OURS)
    if ours is None:
        return Verdict("not measured")
    if ours.error:
        return Verdict("failed")
    value, rival = ours.median, None
    failed: tuple[str, ...] = ()
    if target.against:
        others = {
            queue: figure
            for queue, figure in results.get(target.in_row or row.key, {}).items()
            if (queue != OURS if target.against == BEST_PEER else queue == target.against)
        }
        failed = tuple(queue for queue, figure in others.items() if figure.error)
        medians = {queue: figure.median for queue, figure in others.items() if not figure.error}
        if not medians:
            return Verdict("not measured", failed_peers=failed)
        rival = (max if row.more_is_better else min)(medians, key=medians.__getitem__)
        value = value / medians[rival] if medians[rival] else math.inf
    return Verdict("met" if _HOLDS[target.relation](value, target.bound) else "missed", value, rival, failed)
