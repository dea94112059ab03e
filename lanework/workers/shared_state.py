"""Memory that a process shares with the one that watches it.

Each claim has a slot. The watcher reads the slots to learn what is running, even while that process is
stuck in C code and after it has died. Times are `time.monotonic()`, which all processes share.
"""

from __future__ import annotations

import mmap
import os
import tempfile
import zlib
from collections.abc import Sequence
from itertools import compress
from typing import Final, NamedTuple

from lanework.queues.claims.shard_leases import ShardLeases
from lanework.values.errors import ConfigError

# A slot's state. Plain ints, because they are written several times for each job.
FREE: Final = 0
WAITING: Final = 1
ON_THREAD: Final = 2
ON_LOOP: Final = 3
ISOLATED: Final = 4
DONE: Final = 5
TO_ISOLATE: Final = 6

RUNNING: Final = (ON_THREAD, ON_LOOP, ISOLATED)

_IS_IN_PROCESS = bytes(state in (ON_THREAD, ON_LOOP) for state in range(256))
_LABEL_BYTES, _HEADER_BYTES, _NAMES_BYTES = 640, 128, 256 * 1024
_NAME_LISTS = 3


class Slot(NamedTuple):
    position: int
    state: int
    token: str
    job_id: str
    start_by: float
    deadline: float
    grace: float

    @property
    def run(self) -> tuple[str, str]:
        """The same from one reading of the shared state to the next."""
        return self.token, self.job_id


class _Field:
    def __init__(self, position: int) -> None:
        self._position = position

    def __get__(self, shared: SharedState, owner: type) -> float:
        return shared.header[self._position]

    def __set__(self, shared: SharedState, value: float) -> None:
        shared.header[self._position] = value


class SharedNames:
    """A list that one process writes and another reads. A checksum tells a half-written one."""

    def __init__(self, memory: memoryview) -> None:
        self._header, self._text = memory[:16].cast("q"), memory[16:]
        self._names: list[str] = []
        self._checksum = 0

    @property
    def version(self) -> int:
        return self._header[1]

    def write(self, names: Sequence[str]) -> None:
        text = "\n".join(names).encode()
        if len(text) > len(self._text):
            raise ConfigError(f"{len(names)} queues are too many for one worker. Name those to serve.")
        self._text[: len(text)] = text
        self._header[0], self._header[1] = len(text), zlib.crc32(text)

    def read(self) -> list[str]:
        """The same object until the list changes."""
        if (checksum := self.version) != self._checksum:
            text = self._text[: self._header[0]].tobytes()
            if zlib.crc32(text) == checksum:
                self._names, self._checksum = text.decode().split("\n") if text else [], checksum
        return self._names


class SharedState:
    lease_until = _Field(0)
    """0 until the first lease."""
    draining = _Field(1)
    """Claim no more, and exit when the running jobs have ended."""
    stop_at = _Field(2)
    """When a shutdown's grace ends. 0 until there is a shutdown."""
    ready = _Field(3)
    alive_at = _Field(4)
    loop_alive_at = _Field(5)
    answered_calls = _Field(6)
    paused = _Field(7)
    """Start nothing, since some suspects need the whole worker."""
    wants_worker = _Field(8)
    """Since when this process has held such suspects."""
    has_worker = _Field(9)
    wants_replacing = _Field(10)
    """Its loop is blocked, or stopped jobs fill an executor that others need."""
    waits_for_room = _Field(11)
    """All its threads, or all places on its loop, are taken by jobs that wait for room to enqueue."""
    signaled = _Field(12)
    """A shutdown's signal has reached this very process, and so its subprocesses too."""

    def __init__(self, descriptor: int, slots: int) -> None:
        self.descriptor, self.slots = descriptor, slots
        self._memory = mmap.mmap(descriptor, self._size(slots))
        view = memoryview(self._memory)
        lists = [_HEADER_BYTES + ShardLeases.SIZE + _NAMES_BYTES * i for i in range(_NAME_LISTS + 1)]
        start_by, deadline, grace, steps, cancel, state = (lists[-1] + 8 * slots * i for i in range(6))
        self.header = view[:_HEADER_BYTES].cast("d")
        self.shard_leases = ShardLeases(view[_HEADER_BYTES : lists[0]])
        self.queues = SharedNames(view[lists[0] : lists[1]])
        self.stalled_tasks = SharedNames(view[lists[1] : lists[2]])
        """Those with a job here that waits for room to enqueue."""
        self.avoided_tasks = SharedNames(view[lists[2] : lists[3]])
        self.start_by = view[start_by:deadline].cast("d")
        self.deadline = view[deadline:grace].cast("d")
        self.grace = view[grace:steps].cast("d")
        self.unrepeatable_steps = view[steps:cancel].cast("q")
        """How many the run is inside. Cut off, each would have an unknown outcome."""
        self._cancel = view[cancel:state].cast("q")
        self.state = view[state : state + slots]
        self._states_at = state
        self._labels_at = state + slots

    @staticmethod
    def _size(slots: int) -> int:
        return _HEADER_BYTES + ShardLeases.SIZE + _NAME_LISTS * _NAMES_BYTES + (41 + _LABEL_BYTES) * slots

    @classmethod
    def create(cls, slots: int) -> SharedState:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("lanework-shared-state")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        try:
            os.ftruncate(descriptor, cls._size(slots))
            return cls(descriptor, slots)
        except OSError:
            os.close(descriptor)
            raise

    def close(self) -> None:
        """The memory stays readable until the last reference to the shared state goes."""
        os.close(self.descriptor)

    def is_winding_down(self) -> bool:
        """Whether no job may start, and those that checkpoint should make way."""
        return bool(self.header[1] or self.header[7])  # `draining` or `paused`, read for each job

    def post(self, position: int, token: str, job_id: str, start_by: float) -> None:
        label, at = f"{token} {job_id}\n".encode()[:_LABEL_BYTES], self._labels_at + position * _LABEL_BYTES
        self._memory[at : at + len(label)] = label
        self.start_by[position] = start_by
        self.state[position] = WAITING

    def mark_never_began(self, position: int) -> None:
        self.state[position] = DONE
        self.deadline[position] = 0

    def unacknowledged_runs(self) -> list[Slot]:
        return [slot for slot in self.slots_in(DONE) if slot.deadline]

    def slots_in(self, *states: int) -> list[Slot]:
        slots = []
        for state in states:
            mark, at = bytes([state]), self._states_at
            while (at := self._memory.find(mark, at, self._labels_at) + 1) > 0:
                position = at - 1 - self._states_at
                label = self._label(position)
                times = self.start_by[position], self.deadline[position], self.grace[position]
                # The other process may have used the slot again while it was being read.
                if self.state[position] == state and self._label(position) == label:
                    token, _, job_id = label.decode(errors="replace").partition(" ")
                    slots.append(Slot(position, state, token, job_id, *times))
        return slots

    def has_any(self, *states: int) -> bool:
        return any(self._memory.find(bytes([each]), self._states_at, self._labels_at) >= 0 for each in states)

    def first_deadline(self) -> float:
        """Of the jobs that run in the process itself. Far cheaper than reading their slots."""
        in_process = self.state.tobytes().translate(_IS_IN_PROCESS)
        return min(compress(self.deadline, in_process.rstrip(b"\0")), default=float("inf"))

    def is_busy(self) -> bool:
        return self.state.tobytes().count(FREE) != self.slots

    def cancel(self, slot: Slot) -> None:
        """The mark names the claim, so it means nothing to the slot's next one."""
        self._cancel[slot.position] = zlib.crc32(f"{slot.token} {slot.job_id}".encode()) + 1

    def is_canceled(self, position: int) -> bool:
        mark = self._cancel[position]
        return mark != 0 and mark == zlib.crc32(self._label(position)) + 1

    def _label(self, position: int) -> bytes:
        at = self._labels_at + position * _LABEL_BYTES
        return self._memory[at : at + _LABEL_BYTES].partition(b"\n")[0]
