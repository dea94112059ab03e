"""Counts, durations and times in words, as the commands, the pages and the alerts show them."""

from collections.abc import Sequence
from datetime import datetime

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))


def plural(amount: int, noun: str) -> str:
    return noun if amount == 1 else f"{noun}s"


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {plural(amount, noun)}"


def duration(seconds: float) -> str:
    """In the largest unit that fits, with a decimal below 10 of it: "40 s", "1.5 min", "12 h"."""
    for (size, unit), (smaller, _) in zip(_UNITS, (*_UNITS[1:], (0, "")), strict=True):
        if seconds >= size - smaller / 2:  # So what would round to "60 min" is "1 h".
            amount = seconds / size
            return f"{round(amount, 1 if amount < 10 else None):g} {unit}"
    return "<1 ms" if seconds > 0 else "0 s"


def relative(moment: datetime, now: datetime) -> str:
    seconds = (now - moment).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    span = duration(round(abs(seconds)))
    return f"{span} ago" if seconds > 0 else f"in {span}"


def shards_left_out(names: Sequence[str]) -> str:
    return f"These shards do not answer, and what they hold is left out here: {', '.join(names)}."
