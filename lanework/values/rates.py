"""A rate such as "100/s"."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lanework.values.errors import ConfigError

_RATE = re.compile(r"\s*(\d{1,7})\s*/\s*(\d{0,5})\s*([a-z]+)\s*", re.ASCII | re.IGNORECASE)
_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


@dataclass(frozen=True)
class Rate:
    starts: int
    period: int

    @classmethod
    def parse(cls, text: object) -> Rate:
        match = _RATE.fullmatch(text) if isinstance(text, str) else None
        if match and (unit := _UNITS.get(match[3].lower())):
            rate = cls(int(match[1]), int(match[2] or 1) * unit)
            if rate.starts and rate.period:
                return rate
        raise ConfigError(
            f"The rate {text!r} is not understood. Write it as '100/s', '30/m', '5/10s' or '1000/h'."
        )

    def __str__(self) -> str:
        unit = next((name for name in "smhd" if _UNITS[name] == self.period), f"{self.period}s")
        return f"{self.starts}/{unit}"
