"""The connections of event loops. Each belongs to the loop that opened it, and is closed when that ends.

They count towards the same `max_connections` as the threads' do, and the threads always keep one. So a loop
that is blocked, even by a blocking call to this same client, cannot hold up a heartbeat or itself.

A loop gets no connection where the server has few to spare, or the rest of the process is using them all.
Its calls then run on a thread, and share the threads' connections. So do those of a process that starts a
loop for each call or request, which would otherwise connect each time.
"""

import asyncio
import contextvars
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from lanework.queues.connection.connection import AsyncConnection, Connection
from lanework.queues.connection.discovery import Topology
from lanework.queues.connection.errors import Outage
from lanework.queues.connection.pool import (
    NARROW_SECONDS,
    RECHECK_SECONDS,
    QueueListener,
    ThreadPool,
    Work,
    run_sync,
)

_TRIM_SECONDS = 5.0  # After a burst, a loop gives all but one connection back to the threads.
_BRIEF_LOOP_SECONDS = 1.0
_MOST_THREADS = 32


class LoopPools:
    """What the event loops of one process share."""

    def __init__(
        self, threads: ThreadPool, topology: Topology, listener: Callable[[], QueueListener | None]
    ) -> None:
        self.threads, self.topology, self.listener = threads, topology, listener
        # Not the loop's own executor, which an app's slow calls may have filled.
        self.executor = ThreadPoolExecutor(_MOST_THREADS, "lanework-redis")
        self.threads_only_until = 0.0
        self._pools: dict[asyncio.AbstractEventLoop, LoopPool] = {}

    def current(self) -> "LoopPool":
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed() and self._pools.pop(other, None) is not None:
                    while other in self.threads.reserved:  # It ended without `shutdown_asyncgens`.
                        self.threads.reserved.remove(other)
                        self.use_threads_for_a_while()  # Only the garbage collector can close what it left.
            self._pools[loop] = LoopPool(self, loop)
        return self._pools[loop]

    def use_threads_for_a_while(self) -> None:
        self.threads_only_until = time.monotonic() + NARROW_SECONDS

    def clear(self) -> None:
        for pool in list(self._pools.values()):
            pool.clear()


class LoopPool:
    """Only its own loop touches it, except through `clear`."""

    def __init__(self, shared: LoopPools, loop: asyncio.AbstractEventLoop) -> None:
        self._shared, self._loop = shared, loop
        self._turns = asyncio.Semaphore(max(shared.threads.size - 1, 1))
        self._opening = asyncio.Lock()
        self._waiting: dict[QueueListener, tuple[int, float]] = {}
        """How many of a listener's calls wait, and since when some have."""
        self._telling: asyncio.TimerHandle | None = None
        self._trimming: asyncio.TimerHandle | None = None
        self._idle: list[AsyncConnection] = []
        self._current: set[AsyncConnection] = set()
        """Those opened since the last `clear`. Any other is closed, and not used again."""
        self._closing: set[asyncio.Task[None]] = set()
        self._lifetime: AsyncGenerator[None, None] | None = None
        self._has_ended = False

    async def use(self, work: Work, *, probe: bool) -> list[Any]:
        """Lend a connection to `work`. It is used again only if `work` returns, with every reply read."""
        if self._turns.locked() and (listener := self._shared.listener()):
            await self._wait_in_line(listener)
        else:
            await self._turns.acquire()
        try:
            if not (connection := await self._take(probe) or await self._open()):
                return await self._use_thread(work, probe)
            try:
                replies = await work(connection)
            except BaseException:
                await self._close(connection)
                raise
            if connection in self._current and connection.is_connected:
                self._idle.append(connection)
            else:
                await self._close(connection)
            return replies
        finally:
            self._turns.release()

    @staticmethod
    async def sleep(seconds: float) -> None:
        await asyncio.sleep(seconds)

    def clear(self) -> None:
        """Close the idle connections soon, and those in use as they come back. Any thread may call it."""
        self._current = set()
        if self._idle:
            with suppress(RuntimeError):  # The loop is closed.
                # The delay leaves it to `_until_shutdown` if the loop is about to end and cancel its tasks.
                self._loop.call_soon_threadsafe(self._trim_in, RECHECK_SECONDS)

    async def _wait_in_line(self, listener: QueueListener) -> None:
        """One timer tells the listeners of all who wait, since there may be thousands."""
        count, since = self._waiting.get(listener) or (0, time.monotonic())
        self._waiting[listener] = count + 1, since
        self._telling = self._telling or self._loop.call_later(RECHECK_SECONDS, self._tell_listeners)
        try:
            await self._turns.acquire()
        finally:
            count, since = self._waiting.pop(listener)
            if count > 1:
                self._waiting[listener] = count - 1, since
            else:
                listener(since)

    def _tell_listeners(self) -> None:
        self._telling = (
            self._loop.call_later(RECHECK_SECONDS, self._tell_listeners) if self._waiting else None
        )
        for listener, (_, since) in self._waiting.items():
            listener(since)

    async def _take(self, probe: bool) -> AsyncConnection | None:
        if probe:
            for _ in range(2):  # One turn of the loop to poll the sockets, and one to handle what it found.
                await asyncio.sleep(0)
        while self._idle:
            connection = self._idle.pop()
            if connection in self._current and connection.is_alive():
                return connection
            await self._close(connection)
        return None

    async def _open(self) -> AsyncConnection | None:
        shared, connection = self._shared, None
        async with self._opening:  # One at a time, so that a server short of connections is asked only once.
            if self._has_ended or time.monotonic() < shared.threads_only_until:
                return None
            if self._lifetime is None:
                self._lifetime = self._until_shutdown()
                await anext(self._lifetime)
            if not shared.threads.reserve(self._loop):
                return None
            current = self._current
            try:
                # A thread finds out whether this is an outage. The loop may only have failed to resolve the
                # host's name, which it does in its own executor.
                with suppress(Outage):
                    connection = await shared.topology.connect_another(AsyncConnection)
            finally:
                if connection is None:
                    shared.threads.reserved.remove(self._loop)
        if connection is None:
            shared.use_threads_for_a_while()
            return None
        current.add(connection)
        if len(current) > 1:
            self._trim_in(_TRIM_SECONDS)
        return connection

    async def _use_thread(self, work: Work, probe: bool) -> list[Any]:
        is_wanted = True

        async def unless_canceled(connection: Connection) -> list[Any]:
            return await work(connection) if is_wanted else []

        def use() -> list[Any]:
            return run_sync(self._shared.threads.use(unless_canceled, probe=probe))

        try:
            return await self._loop.run_in_executor(
                self._shared.executor, contextvars.copy_context().run, use
            )
        finally:
            is_wanted = False

    async def _close(self, connection: AsyncConnection) -> None:
        self._current.discard(connection)
        try:
            await connection.close()
        finally:
            with suppress(ValueError):  # The loop was closed under this call, and has lost its places.
                self._shared.threads.reserved.remove(self._loop)

    def _trim_in(self, seconds: float) -> None:
        if self._trimming:
            self._trimming.cancel()
        self._trimming = self._loop.call_later(seconds, self._start_trim)

    def _start_trim(self) -> None:
        if not self._has_ended:
            task = self._loop.create_task(self._trim(), context=contextvars.Context())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _trim(self) -> None:
        """The idle connection that was used longest ago is first in the list."""
        while self._idle and (len(self._current) > 1 or not self._current.issuperset(self._idle)):
            await self._close(self._idle.pop(0))
        if len(self._current) > 1:
            self._trim_in(_TRIM_SECONDS)

    async def _until_shutdown(self) -> AsyncGenerator[None, None]:
        """The one hook that a loop offers at its end: it closes the async generators that it has begun."""
        began = time.monotonic()
        with suppress(GeneratorExit):
            yield
        if time.monotonic() - began < _BRIEF_LOOP_SECONDS:
            self._shared.use_threads_for_a_while()
        self._has_ended, self._current = True, set()
        await asyncio.gather(self._trim(), *self._closing)
