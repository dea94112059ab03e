"""A process's one event loop, on which its async hooks and jobs all run. It is made at first use."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from lanework.workers.logs import log
from lanework.workers.processes import start_thread

T = TypeVar("T")


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    except (SystemExit, KeyboardInterrupt):
        log.exception("A task that a job started tried to end the event loop.")


class ThreadLoop:
    """Runs on a thread of its own."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._made: dict[None, asyncio.AbstractEventLoop] = {}

    def started(self) -> asyncio.AbstractEventLoop:
        if self.loop:
            return self.loop
        fresh = asyncio.new_event_loop()
        loop = self._made.setdefault(None, fresh)  # Several job threads may get here at once.
        if loop is fresh:
            start_thread("loop", lambda: self._run_for_ever(loop))
            self.loop = loop
        else:
            fresh.close()
        return loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self.started()).result()

    @staticmethod
    def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
        while True:
            _run_until_stopped(loop)


class MainLoop:
    """Runs on the main thread, whenever that is not in a `def` job."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        loop = self.loop = self.loop or asyncio.new_event_loop()
        task = loop.create_task(coroutine)
        task.add_done_callback(lambda _: loop.stop())
        self.run_until(task.done)
        return task.result()

    def run_until(self, condition: Callable[[], bool]) -> None:
        """Whoever makes the condition true calls `wake`. Returns at once if there is no loop."""
        while self.loop and not condition():
            _run_until_stopped(self.loop)

    def wake(self) -> None:
        if loop := self.loop:
            loop.call_soon_threadsafe(loop.stop)
