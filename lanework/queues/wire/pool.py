"""Idle connections, and a fair line for the right to use one.

A thread can be interrupted between any two bytecodes, so there is no count to keep right and no lock to
hold. Each change is one list operation, and the first `size` tickets in the line are the ones being served.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TypeVar

from lanework.queues.wire.connection import Connection

T = TypeVar("T")

# An asynchronous exception reaches a waiting thread only when it wakes.
_RECHECK_SECONDS = 0.05


class Pool:
    def __init__(self, size: int, connect: Callable[[], Connection]) -> None:
        self.pid = os.getpid()
        self._size = size
        self._connect = connect
        self._line: list[Lock] = []
        self._idle: list[Connection] = []

    def use(self, work: Callable[[Connection], T], *, probe: bool) -> T:
        """Lend a connection to `work`. It is used again only if `work` returns, with every reply read."""
        ticket, line = Lock(), self._line
        try:
            try:
                line.append(ticket)
                while len(line) > self._size and line.index(ticket) >= self._size:
                    ticket.acquire(timeout=_RECHECK_SECONDS)
                return self._lend(work, probe)
            finally:
                self._leave(ticket)
        except BaseException:
            self._leave(ticket)  # The interruption may have landed in the first attempt to leave.
            raise

    def clear(self) -> None:
        """Close the idle connections now, and those in use as they come back."""
        idle, self._idle = self._idle, []
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _lend(self, work: Callable[[Connection], T], probe: bool) -> T:
        idle = self._idle
        connection: Connection | None
        try:
            connection = idle.pop()
            while probe and not connection.is_open():
                connection.close()
                connection = idle.pop()
        except IndexError:
            connection = None
        connection = connection or self._connect()
        try:
            result = work(connection)
        except BaseException:
            connection.close()
            raise
        if idle is self._idle:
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
