"""Watches another process through its shared state, and decides when it is to be retired or killed.

A thread in a blocking call cannot be killed, so a job that does not stop can be ended only with its process.
That waits until the process's other jobs have ended.
"""

import time

from lanework.workers.attribution import Attribution, ExitCause
from lanework.workers.shared_state import (
    DONE,
    ISOLATED,
    ON_LOOP,
    ON_THREAD,
    RUNNING,
    TO_ISOLATE,
    SharedState,
    Slot,
)

_MARGIN = 1.0  # for the process to hear of a cancel, and to kill a stopped job's subprocesses
_SILENT_SECONDS = 0.7
_SHORTEST_STANDSTILL = 3.0


class StuckJobs:
    def __init__(self, shared: SharedState, stop_limit: float) -> None:
        self.stuck: list[Slot] = []
        """The jobs that are past their `stop_grace`."""
        self._shared, self._stop_limit = shared, stop_limit
        self._canceled_at: dict[tuple[str, str], float] = {}
        self._stuck_since = 0.0

    def look(self, canceling: frozenset[str], *, may_retire: bool = True) -> list[Attribution] | None:
        """Returns the charges for its running jobs if the process is to be killed now."""
        shared, now = self._shared, time.monotonic()
        self._find_stuck(canceling, now)
        if not self.stuck:
            self._stuck_since = 0.0
            if shared.wants_replacing and may_retire:
                shared.draining = True
            return None
        self._stuck_since = self._stuck_since or now
        waited, running = now - self._stuck_since, shared.slots_in(*RUNNING)
        has_neighbours = self._has_neighbours(running, now)
        if not shared.draining:
            # It is killed at a later look, when it can no longer have started another job.
            if may_retire or not has_neighbours or waited > self._stop_limit / 2:
                shared.draining = True  # Never False: the process may have just set it itself.
            return None
        return self._attribute(running, now) if waited > self._stop_limit or not has_neighbours else None

    def _find_stuck(self, canceling: frozenset[str], now: float) -> None:
        shared = self._shared
        if not canceling and now - _MARGIN <= shared.first_deadline():
            self.stuck = []
            return
        slots = shared.slots_in(*RUNNING, TO_ISOLATE)
        canceled = [slot for slot in slots if slot.job_id in canceling]
        self._canceled_at = {slot.run: self._canceled_at.get(slot.run, now) for slot in canceled}
        for slot in canceled:
            shared.cancel(slot)
        self.stuck = [
            slot
            for slot in slots
            if slot.state in (ON_THREAD, ON_LOOP)
            and now - _MARGIN - slot.grace > min(self._canceled_at.get(slot.run, now), slot.deadline)
        ]

    def _has_neighbours(self, running: list[Slot], now: float) -> bool:
        """Whether another job can go on, is not yet acknowledged, or would be a dead letter if cut off."""
        shared, stuck = self._shared, {slot.run for slot in self.stuck}
        if any(slot.run not in stuck and shared.unrepeatable_steps[slot.position] for slot in running):
            return True
        standstill = max(_SHORTEST_STANDSTILL, *(slot.grace for slot in self.stuck))
        if now - shared.alive_at > standstill:
            return False
        is_loop_blocked = now - shared.loop_alive_at > standstill
        return shared.has_any(DONE) or any(
            slot.run not in stuck and not (slot.state == ON_LOOP and is_loop_blocked) for slot in running
        )

    def _attribute(self, running: list[Slot], now: float) -> list[Attribution]:
        """Where the interpreter or the loop stood still, any job there may have caused that."""
        shared, stuck = self._shared, {slot.run for slot in self.stuck}
        if now - shared.alive_at > _SILENT_SECONDS:
            suspects = {slot.run for slot in running if slot.state != ISOLATED}
        elif now - shared.loop_alive_at > _SILENT_SECONDS:
            suspects = {slot.run for slot in running if slot.state == ON_LOOP}
        else:
            suspects = set()
        at_fault = stuck - suspects if len(suspects) > 1 else stuck
        among = len(running) - len(at_fault)
        return [
            Attribution(slot, ExitCause.TIMEOUT)
            if slot.run in at_fault
            else Attribution(slot, ExitCause.NEIGHBOUR, among)
            for slot in running
        ]
