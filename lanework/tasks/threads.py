"""The threads behind the async twins. They are Lanework's own, so an app's busy ones cannot delay them."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(64, "lanework-io")


async def to_thread(function: Callable[..., T], /, *args: Any) -> T:
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid()), context.run, function, *args)
