"""Durations are given as seconds or as a timedelta, and kept as seconds."""

from datetime import timedelta
from typing import TypeAlias

from lanework.values.errors import ConfigError

Duration: TypeAlias = float | timedelta

_CENTURY = 100 * 365.25 * 24 * 3600


def seconds(value: Duration, what: str, *, allow_zero: bool = False) -> float:
    """Return the duration in seconds, or raise a ConfigError that names `what`."""
    amount = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise ConfigError(f"{what} must be a number of seconds or a timedelta, not {type(value).__name__}.")
    if amount > _CENTURY:
        raise ConfigError(f"{what} must be at most 100 years. Give it in seconds or as a timedelta.")
    if not (amount >= 0 if allow_zero else amount > 0):  # NaN fails both comparisons
        raise ConfigError(f"{what} must be {'0 seconds or more' if allow_zero else 'more than 0 seconds'}.")
    return float(amount)
