"""Memory that a process shares with the one that watches it.

Each claim has a cell. The watcher reads the cells to learn what is running, even while that process is
stuck in C code and after it has died. Times are `time.monotonic()`, which all processes share.
"""

from __future__ import annotations

import json
import mmap
import os
import tempfile
import zlib
from collections.abc import Sequence
from itertools import compress
from typing import Final, NamedTuple

from lanework.tasks.errors import ConfigError

# A cell's state. Plain ints, because they are written several times for each job.
FREE: Final = 0
WAITING: Final = 1
ON_THREAD: Final = 2
ON_LOOP: Final = 3
ISOLATED: Final = 4
DONE: Final = 5

_IS_IN_PROCESS = bytes(state in (ON_THREAD, ON_LOOP) for state in range(256))
_LABEL_BYTES, _HEADER_BYTES, _QUEUES_BYTES = 640, 128, 256 * 1024


class Cell(NamedTuple):
    position: int
    state: int
    token: str
    job_id: str
    start_by: float
    deadline: float


class _Field:
    def __init__(self, position: int) -> None:
        self._position = position

    def __get__(self, board: Board, owner: type) -> float:
        return board.header[self._position]

    def __set__(self, board: Board, value: float) -> None:
        board.header[self._position] = value


class Board:
    lease_until = _Field(0)
    """0 until the first lease."""
    draining = _Field(1)
    """Claim no more, and exit when the running jobs have ended."""
    interrupting = _Field(2)
    """The time for a graceful end is over."""
    ready = _Field(3)
    alive_at = _Field(4)
    loop_alive_at = _Field(5)
    queues_version = _Field(6)
    answered_calls = _Field(7)

    def __init__(self, descriptor: int, cells: int) -> None:
        self.descriptor, self.cells = descriptor, cells
        self._memory = mmap.mmap(descriptor, self._size(cells))
        view = memoryview(self._memory)
        start_by, deadline, cancel, state = (_HEADER_BYTES + 8 * cells * i for i in range(4))
        self.header = view[:_HEADER_BYTES].cast("d")
        self.start_by = view[start_by:deadline].cast("d")
        self.deadline = view[deadline:cancel].cast("d")
        self._cancel = view[cancel:state].cast("q")
        self.state = view[state : state + cells]
        self._states_at = state
        self._labels_at = state + cells
        self._queues_at = self._labels_at + _LABEL_BYTES * cells

    @staticmethod
    def _size(cells: int) -> int:
        return _HEADER_BYTES + (25 + _LABEL_BYTES) * cells + _QUEUES_BYTES

    @classmethod
    def create(cls, cells: int) -> Board:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("lanework-board")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, cls._size(cells))
        return cls(descriptor, cells)

    def close(self) -> None:
        """The memory stays readable until the last reference to the board goes."""
        os.close(self.descriptor)

    def post(self, position: int, token: str, job_id: str, start_by: float) -> None:
        label, at = f"{token} {job_id}\n".encode()[:_LABEL_BYTES], self._labels_at + position * _LABEL_BYTES
        self._memory[at : at + len(label)] = label
        self.start_by[position] = start_by
        self.state[position] = WAITING

    def cells_in(self, *states: int) -> list[Cell]:
        cells = []
        for state in states:
            mark, at = bytes([state]), self._states_at
            while (at := self._memory.find(mark, at, self._labels_at) + 1) > 0:
                position = at - 1 - self._states_at
                label, start_by, deadline = (
                    self._label(position),
                    self.start_by[position],
                    self.deadline[position],
                )
                # The other process may have used the cell again while it was being read.
                if self.state[position] == state and self._label(position) == label:
                    token, _, job_id = label.decode(errors="replace").partition(" ")
                    cells.append(Cell(position, state, token, job_id, start_by, deadline))
        return cells

    def has_any(self, *states: int) -> bool:
        return any(self._memory.find(bytes([each]), self._states_at, self._labels_at) >= 0 for each in states)

    def first_deadline(self) -> float:
        """Of the jobs that run in the process itself. Far cheaper than reading their cells."""
        in_process = self.state.tobytes().translate(_IS_IN_PROCESS)
        return min(compress(self.deadline, in_process.rstrip(b"\0")), default=float("inf"))

    def is_busy(self) -> bool:
        return self.state.tobytes().count(FREE) != self.cells

    def cancel(self, cell: Cell) -> None:
        """The mark names the claim, so it means nothing to the cell's next one."""
        self._cancel[cell.position] = zlib.crc32(f"{cell.token} {cell.job_id}".encode()) + 1

    def is_canceled(self, position: int) -> bool:
        mark = self._cancel[position]
        return mark != 0 and mark == zlib.crc32(self._label(position)) + 1

    def post_queues(self, queues: Sequence[str]) -> None:
        """The list only grows, and a reader stops at its first newline."""
        text = json.dumps(list(queues)).encode() + b"\n"
        if len(text) > _QUEUES_BYTES:
            raise ConfigError(
                f"{len(queues)} queues are too many for one worker. Name those that it should serve."
            )
        self._memory[self._queues_at : self._queues_at + len(text)] = text
        self.queues_version += 1

    def queues(self) -> list[str]:
        names: list[str] = json.loads(
            self._memory[self._queues_at : self._memory.find(b"\n", self._queues_at)]
        )
        return names

    def _label(self, position: int) -> bytes:
        at = self._labels_at + position * _LABEL_BYTES
        return self._memory[at : at + _LABEL_BYTES].partition(b"\n")[0]
