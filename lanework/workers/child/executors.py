"""Keeps a shared executor serving other jobs while stopped jobs' calls are stuck in it.

`concurrent.futures` has no public way to read or change a pool's size, so this uses two private attributes.
"""

import sys
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress


def size_of(executor: Executor) -> int:
    size: int = executor._max_workers  # type: ignore[attr-defined]
    return size


def add_threads(executor: Executor, count: int) -> bool:
    """Returns False for a pool that must keep its size."""
    if not isinstance(executor, ThreadPoolExecutor) or _needs_one_thread(executor):
        return False
    executor._max_workers += count
    with suppress(RuntimeError):  # It has been shut down, or the system has no thread to spare.
        while len(executor._threads) < executor._max_workers:
            executor.submit(int)  # A pool starts a thread only when it is given a call.
    return True


def _needs_one_thread(executor: Executor) -> bool:
    """An app's pool of one may guard what is not thread-safe. Django opens a connection for each thread."""
    asgiref = sys.modules.get("asgiref.sync")
    return size_of(executor) == 1 and not (asgiref and executor is asgiref.SyncToAsync.single_thread_executor)
