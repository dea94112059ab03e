"""Threads and subprocesses that async jobs start. Cancelling a coroutine stops neither."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from lanework.tasks.run import Run, running

T = TypeVar("T")

_threads: dict[Future[Any], Run | None] = {}
_processes: dict[asyncio.SubprocessTransport, Run | None] = {}


class _NotingExecutor(ThreadPoolExecutor):
    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        _threads[future] = running.get()
        future.add_done_callback(_threads.pop)
        return future


def _noting(start: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def noting(*args: Any, **kwargs: Any) -> Any:
        transport, protocol = await start(*args, **kwargs)
        for ended in [each for each in _processes if each.get_returncode() is not None]:
            del _processes[ended]
        _processes[transport] = running.get()
        return transport, protocol

    return noting


def watch(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_NotingExecutor(thread_name_prefix="asyncio"))
    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(loop, name, _noting(getattr(loop, name)))


async def outlast(run: Run) -> None:
    """An interrupted job counts as running until these have ended, so its lane cannot move past them."""
    while run in _threads.copy().values() or any(
        owner is run and transport.get_returncode() is None for transport, owner in _processes.items()
    ):
        await asyncio.sleep(0.02)
