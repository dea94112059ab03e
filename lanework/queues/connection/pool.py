"""The threads' idle connections, and a fair line for the right to use one.

A thread can be interrupted between any two bytecodes, so there is no count to keep right and no lock to
hold. Each change is one list operation, and the first tickets in the line are the ones being served.

Where the server has few connections to spare, the pool narrows to those that it has. Waiting for one of them
costs a moment, while a process that cannot get its first connection can do nothing at all.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from lanework.queues.connection.connection import Connection, SyncConnection

T = TypeVar("T")
Work = Callable[["Connection"], Awaitable[list[Any]]]
QueueListener = Callable[[float], None]
"""Is told, again and again while a caller waits for a connection, since what monotonic time it has waited."""

# An asynchronous exception reaches a waiting thread only when it wakes.
RECHECK_SECONDS = 0.05
NARROW_SECONDS = 30.0
_BUSY_SECONDS = 0.002  # To look at a connection takes a system call, which calls in quick succession skip.


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks and never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("A blocking call to Redis tried to wait on an event loop.")


class ThreadPool:
    """`connect_another` opens a connection beyond the first, or returns None if the server has no room."""

    def __init__(
        self,
        size: int,
        connect: Callable[[], Awaitable[SyncConnection]],
        connect_another: Callable[[], Awaitable[SyncConnection | None]],
        listener: Callable[[], QueueListener | None],
    ) -> None:
        self.size = self._narrowed_to = size
        self.reserved: list[object] = []
        """An entry for each connection of `size` that an event loop has."""
        self._narrow_until = 0.0
        self._connect = connect
        self._connect_another = connect_another
        self._listener = listener
        self._line: list[threading.Lock] = []
        self._idle: list[SyncConnection] = []
        self._opened: list[weakref.ref[SyncConnection]] = []

    async def use(self, work: Work, *, probe: bool) -> list[Any]:
        """Lend a connection to `work`. It is used again only if `work` returns, with every reply read."""
        ticket, line = threading.Lock(), self._line  # Looked up now, since gevent may patch it after import.
        try:
            try:
                line.append(ticket)
                # Python leaves gaps that no handler covers: 3.11 in `return await`, and 3.14 in `or` and in
                # a loop that ends with an `if`. So the rest is in a coroutine of its own.
                replies = await self._lend(ticket, work, probe)
                return replies
            finally:
                self._leave(ticket)
        except BaseException:
            self._leave(ticket)  # The interruption may have landed in the first attempt to leave.
            self._opened = []  # A traceback can keep a dropped connection alive, and none must wait for it.
            raise

    @staticmethod
    async def sleep(seconds: float) -> None:
        time.sleep(seconds)

    def reserve(self, owner: object) -> bool:
        """Give an event loop one place, if the threads are not using it. They always keep one."""
        self.reserved.append(owner)
        left = self.size - len(self.reserved)
        while self._count_open() > left > 0 and (connection := _take(self._idle, False)):
            connection.disconnect()
        if max(self._count_open(), len(self._line), 1) <= left:
            return True
        self.reserved.remove(owner)
        return False

    def clear(self) -> None:
        """Close the idle connections now, and those in use as they come back."""
        idle, self._idle = self._idle, []
        self._narrowed_to = self.size
        while connection := _take(idle, False):
            connection.disconnect()

    def _width(self) -> int:
        """How many threads are served at once."""
        return max(min(self._narrowed_to, self.size - len(self.reserved)), 1)

    def _count_open(self) -> int:
        return sum(1 for each in self._opened if (live := each()) and live.is_connected)

    async def _open(self, ticket: threading.Lock) -> SyncConnection | None:
        ahead = self._line.index(ticket)
        # The first in line is not always first to the idle connection.
        self._opened = [each for each in self._opened if (live := each()) and live.is_connected]
        connection = await (self._connect_another() if ahead or self._opened else self._connect())
        if connection is None:
            self._narrow_until = time.monotonic() + NARROW_SECONDS
            self._narrowed_to = min(self._narrowed_to, max(ahead, 1))
            if not ahead:
                ticket.acquire(timeout=RECHECK_SECONDS)
        else:
            self._opened.append(weakref.ref(connection))
        return connection

    async def _lend(self, ticket: threading.Lock, work: Work, probe: bool) -> list[Any]:
        line, connection = self._line, None
        while connection is None:
            while len(line) > 1 and line.index(ticket) >= self._width():
                self._wait_in_line(ticket)
            idle = self._idle
            connection = _take(idle, probe) or await self._open(ticket)
        try:
            replies = await work(connection)
        except BaseException:
            connection.disconnect()
            raise
        if idle is self._idle and connection.is_connected and (not idle or len(idle) < self._width()):
            idle.append(connection)
        else:
            connection.disconnect()
        return replies

    def _wait_in_line(self, ticket: threading.Lock) -> None:
        since = time.monotonic()
        if since >= self._narrow_until:
            self._narrowed_to = self.size
        ticket.acquire(timeout=RECHECK_SECONDS)
        if listener := self._listener():
            listener(since)

    def _leave(self, ticket: threading.Lock) -> None:
        line = self._line
        if ticket in line:
            line.remove(ticket)
        if line:
            for served in line[: self._width()]:
                if served.locked():
                    with suppress(RuntimeError):  # Another thread woke it first.
                        served.release()


def _take(idle: list[SyncConnection], probe: bool) -> SyncConnection | None:
    try:
        connection = idle.pop()
        while (probe or time.monotonic() - connection.used_at > _BUSY_SECONDS) and not connection.is_alive():
            connection.disconnect()
            connection = idle.pop()
    except IndexError:
        return None
    return connection
