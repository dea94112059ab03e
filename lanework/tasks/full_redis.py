"""What an enqueue does at a full Redis: the history gives way, and a running job waits for room.

Work that may have to wait is a generator that yields each pause, so that sync and async callers share it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from lanework.queues.connection.client import Client
from lanework.queues.history.memory import MemoryUse
from lanework.queues.scripting import scripts
from lanework.tasks.deadlock import DeadlockCheck
from lanework.tasks.run import current, current_host
from lanework.values.errors import RedisFull, Unavailable

if TYPE_CHECKING:
    from lanework.app import App

T = TypeVar("T")
Pausing = Generator[float, None, T]

_PATIENCE_SECONDS = 300.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_ALERT_EVERY_SECONDS, _ALERT_LASTS_MILLISECONDS = 10.0, 60_000


def history_budget(app: App) -> int:
    return app.history_budget or app.store.memory.default_history_budget()


def making_room(client: Client, call: Callable[[], T]) -> T:
    """Gives up history, a slice at a time, for as long as Redis refuses the call. It never waits."""
    has_more = True
    while True:
        try:
            return call()
        except RedisFull:
            freed, has_more = scripts.run(client, "history/make_room") if has_more else (False, False)
            if not freed:
                raise RedisFull(_why_full(client, int(time.monotonic()))) from None


def waiting_for_room(app: App, call: Callable[[], T]) -> Pausing[T]:
    """Inside a job, repeats a call until Redis has room for it. A job that failed would repeat its work."""
    began, alert_at, deadlock = time.monotonic(), 0.0, DeadlockCheck(app)
    while True:
        try:
            return call()
        except RedisFull as error:
            if not current_host():
                raise
            waited = time.monotonic() - began
            if (cause := deadlock.cause(waited)) or waited >= _PATIENCE_SECONDS:
                final = RedisFull(
                    f"Redis is too full for this job to enqueue more. {cause}"
                    if cause
                    else f"The job waited {waited:.0f} s for room to enqueue, and gave up. {error}"
                )
                final.waited = True
                raise final from None
        # A Redis at its limit refuses an enqueue before the script can see that the job is canceled.
        stop_if_canceled(app)
        if waited >= alert_at:
            _alert(app)
            alert_at = waited + _ALERT_EVERY_SECONDS
        yield min(max(waited / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def stop_if_canceled(app: App) -> None:
    """Ends the calling job if Redis would refuse its enqueue. An outage is left to the caller's next call."""
    if (host := current_host()) and (sender := host.sender(app.store.client.url)):
        with suppress(Unavailable):
            if scripts.run(app.store.client, "enqueue/check_sender", sender, retry=False):
                host.stop()


def complete(work: Pausing[T]) -> T:
    while True:
        try:
            pause = next(work)
        except StopIteration as end:
            result: T = end.value
            return result
        _sleep(pause)


async def acomplete(app: App, work: Pausing[T]) -> T:
    """A job waits on the loop, since the jobs that would make room need the app's threads."""
    if not (host := current_host()):
        result: T = await app.to_thread(complete, work)
        return result
    results: list[T] = []

    def keeping_the_result() -> Pausing[None]:
        results.append((yield from work))

    pauses = keeping_the_result()
    while (pause := await app.to_thread(next, pauses, None)) is not None:
        host.expect_room(pause)
        await asyncio.sleep(pause)
    return results[0]


def _sleep(seconds: float) -> None:
    if host := current_host():
        host.wait_for_room(seconds)
    else:
        time.sleep(seconds)


@lru_cache(maxsize=1)
def _why_full(client: Client, second: int) -> str:
    """Worked out once a second at most, however many calls are refused."""
    return (
        f"Redis at {client.safe_url} is full: it is at or near its maxmemory. "
        f"{MemoryUse(client).usage(MemoryUse(client).read().used).explanation}"
    )


def _alert(app: App) -> None:
    name = current().task
    owner = app.tasks[name].policy.owner if name in app.tasks else None
    message = (
        f"Jobs of {name} are waiting to enqueue, because Redis is full. One that finds no room for "
        f"{_PATIENCE_SECONDS / 60:.0f} minutes becomes a dead letter. "
        "`lanework check` says what uses the memory."
    )
    with suppress(Unavailable):
        scripts.run(
            app.store.client,
            "alerts/report",
            "waiting_for_room",
            name,
            message,
            owner or "",
            _ALERT_LASTS_MILLISECONDS,
        )
