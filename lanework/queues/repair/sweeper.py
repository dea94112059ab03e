"""Runs the sweep, and decides how much of the data it checks.

Checking a job costs Redis a few commands, and nearly always finds nothing. So a sweep is light, unless
there is a sign of damage. Each one goes on from where the last stopped, so light sweeps also reach every job.
"""

from collections.abc import Iterator

from lanework.queues.connection.client import Client
from lanework.queues.repair.audit import Audit, Summary
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text

_PARTS = ("counts", "jobs", "lanes")
_SLICE, _IDLE_SLICE = 250, 10
_LIGHT_SLICES, _FULL_SLICES = 2, 40
# The pass that is under way, a whole one, and one to release the jobs that waited for a whole one.
_PASSES_AFTER_DAMAGE = 3


class Sweeper:
    """One thread's sweeps."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._light_slice = -(-_SLICE // client.shards)  # All shards together check what one would.
        self._summary: Summary | None = None
        self._took_one_call = False
        self._full_passes_left = {"jobs": 0, "lanes": 0}
        self._swept_ahead: dict[str, tuple[int, list[bytes]]] = {}

    def sweep_as_needed(self) -> list[str]:
        """Checks 500 jobs and 500 lanes, or up to 10,000 of each while there may be damage.

        It checks only 10 of each in a larger Redis where nothing has moved and nothing is due.
        Returns what was repaired.
        """
        before, self._summary = self._summary, (summary := Audit(self._client).summary())
        is_idle = summary and summary.idle_figures is not None and summary == before
        if is_idle and not self._took_one_call and not any(self._full_passes_left.values()):
            return self._sweep_idle()
        # On a small and sound Redis, this one call is the whole sweep.
        self._swept_ahead = dict(zip(_PARTS, self._run(*_PARTS, size=self._light_slice), strict=False))
        self._took_one_call = "lanes" in self._swept_ahead and bool(self._swept_ahead["lanes"][0])
        repairs = self._sweep_counts()
        if repairs or not summary or not before or summary.signs_of_damage - before.signs_of_damage:
            self._suspect_damage()
        return repairs + self._sweep_part("jobs") + self._sweep_part("lanes")

    def _sweep_idle(self) -> list[str]:
        replies = [*self._run("counts", "jobs", size=_IDLE_SLICE), *self._run("lanes", size=_IDLE_SLICE)]
        if repairs := [text(repair) for _, repaired in replies for repair in repaired]:
            self._suspect_damage()
        return repairs

    def _sweep_part(self, part: str) -> list[str]:
        repairs, ends = [], 0
        for slices, (at_end, repaired) in enumerate(self._slices(part), 1):
            if repaired:
                repairs += repaired
                self._suspect_damage()
            if at_end:
                ends += 1
                self._full_passes_left[part] = max(self._full_passes_left[part] - 1, 0)
            # A full sweep goes on past the end once, to reach what lay behind the cursor when it began.
            if ends == 2 or (not self._full_passes_left[part] and (at_end or slices >= _LIGHT_SLICES)):
                break
        return repairs

    def _suspect_damage(self) -> None:
        self._full_passes_left = dict.fromkeys(self._full_passes_left, _PASSES_AFTER_DAMAGE)

    def _sweep_counts(self) -> list[str]:
        repairs = []
        for at_end, repaired in self._slices("counts"):
            repairs += repaired
            if at_end:
                break
        return repairs

    def _slices(self, part: str) -> Iterator[tuple[bool, list[str]]]:
        for _ in range(_FULL_SLICES):
            is_ahead = part in self._swept_ahead
            size = _SLICE if self._full_passes_left.get(part, True) else self._light_slice
            at_end, repaired = self._swept_ahead.pop(part) if is_ahead else self._run(part, size=size)[0]
            yield bool(at_end), [text(repair) for repair in repaired]

    def _run(self, *parts: str, size: int) -> list[tuple[int, list[bytes]]]:
        return list(scripts.run(self._client, "repair/sweep", size, *parts))
