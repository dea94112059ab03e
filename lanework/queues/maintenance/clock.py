"""Notices steps in Redis's clock, by comparing it with this process's monotonic one."""

from dataclasses import dataclass
from time import monotonic

from lanework.queues.connection.client import Client
from lanework.queues.scripting import scripts

_SMALLEST_STEP = 1.0


@dataclass(frozen=True)
class Reading:
    """As maintenance/_clock.lua reports it. Times are milliseconds."""

    now: int
    steps: int
    step_to_log: int
    """The size of a step that no other caller has been told of, or 0."""
    needs_repair: int


class ClockWatch:
    """One thread's readings of Redis's clock."""

    def __init__(self, client: Client, lease: float) -> None:
        self._client, self._lease = client, lease
        self._last: Reading | None = None
        self._sent = self._answered = 0.0

    @property
    def checked_time(self) -> int | None:
        """The last reading. Any step before it has been allowed for, which cannot be said of the next."""
        return self._last.now if self._last else None

    def poll(self) -> list[float]:
        """Takes a reading, and returns what `check` does."""
        sent = monotonic()
        reading = Reading(*scripts.run(self._client, "maintenance/watch_clock"))
        steps = self.check(reading, sent)
        if reading.needs_repair:
            repair(self._client)
        return steps

    def check(self, reading: Reading, sent: float) -> list[float]:
        """Reports any step since the last reading. Returns, in seconds, the steps for the caller to log."""
        answered, to_log = monotonic(), [reading.step_to_log]
        if (last := self._last) and (step := self._step(reading.now - last.now, sent, answered)):
            # If this fails, the last reading stands, so the step is found again.
            report = scripts.run(
                self._client, "maintenance/watch_clock", step, last.now, last.steps, self._lease * 1000
            )
            after = Reading(*report)
            reading = Reading(reading.now, after.steps, 0, after.needs_repair)
            to_log.append(after.step_to_log)
        self._last, self._sent, self._answered = reading, sent, answered
        return [step / 1000 for step in to_log if step]

    def _step(self, moved: int, sent: float, answered: float) -> int:
        """Redis read its clock at some moment of each call, so the step is known only within bounds."""
        least = moved / 1000 - (answered - self._sent)
        most = moved / 1000 - (sent - self._answered)
        smallest = min(_SMALLEST_STEP, self._lease / 4)
        return round(most * 1000) if least >= smallest or most <= -smallest else 0


def repair(client: Client) -> bool:
    """One slice of what a step has made necessary. Returns True if there is more."""
    return bool(scripts.run(client, "maintenance/repair_clock"))
