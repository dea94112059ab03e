"""How long a job waits before its next attempt."""

import random
from dataclasses import dataclass
from typing import Protocol

from lanework.values.durations import Duration, seconds
from lanework.values.errors import ConfigError

_MAX_DOUBLINGS = 200  # past any cap, and short of overflowing a float


class _Random(Protocol):
    def uniform(self, a: float, b: float) -> float: ...


@dataclass(frozen=True, init=False)
class Backoff:
    """Waits that double from `base` up to `cap`, each drawn between half and all of that."""

    base: float
    cap: float

    def __init__(self, base: Duration = 2, cap: Duration = 3600) -> None:
        object.__setattr__(self, "base", seconds(base, "Backoff(base=...)", allow_zero=True))
        object.__setattr__(self, "cap", seconds(cap, "Backoff(cap=...)", allow_zero=True))
        if self.cap < self.base:
            raise ConfigError(f"Backoff's cap ({self.cap:g} s) must be at least its base ({self.base:g} s).")

    def delay(self, failures: int, rng: _Random = random) -> float:
        """The seconds to wait after this many failures, the first being 1."""
        doublings = min(max(failures - 1, 0), _MAX_DOUBLINGS)
        longest = min(self.cap, self.base * 2.0**doublings)
        return rng.uniform(longest / 2, longest)
