"""When a schedule's ticks fall. Moments are whole seconds since 1970, so zones play no part in comparing."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from lanework.values.checks import of_type
from lanework.values.errors import ConfigError
from lanework.values.size_limits import MAX_NAME

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Cron:
    """Five fields, six with seconds first, or a nickname such as @daily."""

    expression: str
    tz: str = "UTC"

    def __post_init__(self) -> None:
        if len(of_type(self.expression, str, "The cron expression")) > MAX_NAME:
            raise ConfigError(f"The cron expression is longer than the limit of {MAX_NAME} characters.")
        try:
            ZoneInfo(of_type(self.tz, str, "tz")[:MAX_NAME])
        except (LookupError, ValueError, OSError):
            raise ConfigError(
                f"There is no time zone {self.tz[:80]!r}. Use an IANA name, such as 'Europe/Warsaw'. "
                "If this is one, install the tzdata package."
            ) from None
        try:
            self.after(0)
        except CronSimError as error:
            raise ConfigError(
                f"The cron expression {self.expression!r} is not valid: {error}. Give minute, hour, day of "
                f"month, month and day of week, as in '0 3 * * *', or one of {', '.join(_NICKNAMES)}."
            ) from None

    def after(self, moment: int) -> int:
        """The first tick that is later than `moment`."""
        fields = _NICKNAMES.get(self.expression.strip().lower(), self.expression)
        for tick in CronSim(fields, datetime.fromtimestamp(moment, ZoneInfo(self.tz))):
            # In the hour that repeats when clocks go back, the next time on the wall may lie in the past.
            if tick.timestamp() > moment:
                return int(tick.timestamp())
        raise CronSimError("No date matches it")

    def latest(self, due: int, now: int) -> int:
        """The last tick up to `now`, of a schedule that has been due since `due`."""
        with_a_tick_ahead = bisect_right(range(due, now), now, key=self.after)
        return due + with_a_tick_ahead


@dataclass(frozen=True)
class Interval:
    """rq-scheduler's `interval`. Its ticks are counted from the last one, so they do not drift."""

    seconds: int

    def after(self, tick: int) -> int:
        return tick + self.seconds

    def latest(self, due: int, now: int) -> int:
        return now - (now - due) % self.seconds
