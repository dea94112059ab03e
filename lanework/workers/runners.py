"""The threads and the event loop on which a child runs its jobs."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from lanework.workers import offshoots
from lanework.workers.board import DONE
from lanework.workers.execution import Execution, Site
from lanework.workers.isolation import Isolator
from lanework.workers.logs import log


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """A process that lost one of these threads would hold claims and do nothing, so it exits instead."""

    def vital() -> None:
        try:
            target()
        except BaseException:
            log.exception("The %s thread failed, so this process exits.", name)
            os._exit(70)

    thread = threading.Thread(target=vital, name=f"lanework-{name}", daemon=True)
    thread.start()
    return thread


class Threads:
    """A thread that finds no job waiting calls `fetch` with its last job's time, and may get its next."""

    def __init__(
        self,
        size: int,
        isolator: Isolator,
        finished: Callable[[Execution], None],
        fetch: Callable[[int], Execution | None],
    ) -> None:
        self.waiting: SimpleQueue[Execution] = SimpleQueue()
        self._isolator, self._finished, self._fetch = isolator, finished, fetch
        for number in range(size):
            start_thread(f"job-{number}", self._serve)

    def _serve(self) -> None:
        fetched = None
        while True:
            microseconds = self._run(fetched or self.waiting.get())
            # While jobs are waiting, their outcomes gather to be settled together.
            fetched = self._fetch(microseconds) if self.waiting.empty() else None

    def _run(self, execution: Execution) -> int:
        isolated = execution.policy.isolated or execution.claim.notes.isolate
        execution.outcome = self._isolator.run(execution) if isolated else execution.run()
        execution.site.board.state[execution.cell] = DONE
        self._finished(execution)
        return execution.outcome.microseconds


class Loop:
    """Started at first use. `started` is called once the jobs last submitted have all begun."""

    def __init__(
        self,
        site: Site,
        finished: Callable[[Execution], None],
        wake: Callable[[], None],
        started: Callable[[], None],
    ) -> None:
        self.is_starting = False
        self._site, self._finished, self._wake, self._started = site, finished, wake, started
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._will_wake = self._pinged = False

    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            offshoots.watch(self._loop)
            start_thread("loop", self._run_for_ever)
        return self._loop

    def submit(self, executions: Sequence[Execution]) -> None:
        self.is_starting = True
        self.loop().call_soon_threadsafe(self._start, executions)

    def ping(self) -> None:
        """Lets the supervisor tell a job that blocks the loop from one that ignores its cancellation."""
        if self._loop and self._tasks and not self._pinged:
            self._pinged = True
            self._loop.call_soon_threadsafe(self._pong)

    def _pong(self) -> None:
        self._pinged = False
        self._site.board.loop_alive_at = time.monotonic()

    def _run_for_ever(self) -> None:
        while True:
            try:
                self.loop().run_forever()
            except (SystemExit, KeyboardInterrupt):
                log.exception("A task that a job started tried to end the event loop.")

    def _start(self, executions: Sequence[Execution]) -> None:
        loop = self.loop()
        for execution in executions:
            task = loop.create_task(self._run(execution), context=self._site.context.copy())
            self._tasks.add(task)
        loop.call_soon(self._all_started)

    def _all_started(self) -> None:
        self.is_starting = False
        self._started()

    async def _run(self, execution: Execution) -> None:
        execution.outcome = await execution.arun()
        self._site.board.state[execution.cell] = DONE
        self._tasks.discard(asyncio.current_task())
        self._finished(execution)
        if not self._will_wake:
            self._will_wake = True
            self.loop().call_soon(self._wake_once)

    def _wake_once(self) -> None:
        self._will_wake = False
        self._wake()
