"""Idle connections, and a fair line for the right to use one.

A thread can be interrupted between any two bytecodes, so there is no count to keep right and no lock to
hold. Each change is one list operation, and the first `size` tickets in the line are the ones being served.

Where the server has few connections to spare, the pool narrows to those that it has. Waiting for one of them
costs a moment, while a process that cannot get its first connection can do nothing at all.
"""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TypeVar

from lanework.queues.connection.connection import Connection
from lanework.tasks.run import current_control

T = TypeVar("T")

# An asynchronous exception reaches a waiting thread only when it wakes.
_RECHECK_SECONDS = 0.05
_NARROW_SECONDS = 30.0


class Pool:
    """`connect_another` opens a connection beyond the first, or returns None if the server has no room."""

    def __init__(
        self,
        size: int,
        connect: Callable[[], Connection],
        connect_another: Callable[[], Connection | None] | None = None,
    ) -> None:
        self.pid = os.getpid()
        self._size = self._full_size = size
        self._narrow_until = 0.0
        self._connect = connect
        self._connect_another = connect_another or connect
        self._line: list[Lock] = []
        self._idle: list[Connection] = []
        self._opened: list[weakref.ref[Connection]] = []

    def use(self, work: Callable[[Connection], T], *, probe: bool) -> T:
        """Lend a connection to `work`. It is used again only if `work` returns, with every reply read."""
        ticket, line = Lock(), self._line
        try:
            try:
                line.append(ticket)
                while True:
                    while len(line) > self._size and line.index(ticket) >= self._size:
                        if time.monotonic() >= self._narrow_until:
                            self._size = self._full_size
                        _wait_in_line(ticket)
                    idle = self._idle
                    if connection := _take(idle, probe) or self._open(ticket):
                        return self._lend(connection, work, idle)
            finally:
                self._leave(ticket)
        except BaseException:
            self._leave(ticket)  # The interruption may have landed in the first attempt to leave.
            self._opened = []  # A traceback can keep a dropped connection alive, and none must wait for it.
            raise

    def clear(self) -> None:
        """Close the idle connections now, and those in use as they come back."""
        idle, self._idle = self._idle, []
        self._size = self._full_size
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _open(self, ticket: Lock) -> Connection | None:
        ahead = self._line.index(ticket)
        # The first in line is not always first to the idle connection.
        self._opened = [each for each in self._opened if (live := each()) and live.socket.fileno() >= 0]
        connection = self._connect_another() if ahead or self._opened else self._connect()
        if connection is None:
            self._narrow_until = time.monotonic() + _NARROW_SECONDS
            self._size = min(self._size, max(ahead, 1))
            if not ahead:
                ticket.acquire(timeout=_RECHECK_SECONDS)
        else:
            self._opened.append(weakref.ref(connection))
        return connection

    def _lend(self, connection: Connection, work: Callable[[Connection], T], idle: list[Connection]) -> T:
        try:
            result = work(connection)
        except BaseException:
            connection.close()
            raise
        if idle is self._idle and len(idle) < self._size:
            idle.append(connection)
        else:
            connection.close()
        return result

    def _leave(self, ticket: Lock) -> None:
        line = self._line
        if ticket in line:
            line.remove(ticket)
        if len(line) >= self._size:
            for served in line[: self._size]:
                if served.locked():
                    with suppress(RuntimeError):  # Another thread woke it first.
                        served.release()


def _wait_in_line(ticket: Lock) -> None:
    since = time.monotonic()
    ticket.acquire(timeout=_RECHECK_SECONDS)
    if host := current_control():
        host.has_queued(since)


def _take(idle: list[Connection], probe: bool) -> Connection | None:
    try:
        connection = idle.pop()
        while probe and not connection.is_open():
            connection.close()
            connection = idle.pop()
    except IndexError:
        return None
    return connection
