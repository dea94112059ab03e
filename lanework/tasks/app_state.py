"""The part of an app that its tasks, jobs, batches and locks need."""

import asyncio
import contextvars
import operator
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any, Protocol

from lanework.queues.connection.client import Client
from lanework.queues.connection.options import Options, checked
from lanework.queues.operations import Request
from lanework.queues.shards.cluster_store import open_store
from lanework.queues.store import Store
from lanework.tasks.options import Policy, Queue
from lanework.tasks.run import queue_listener
from lanework.tasks.spec import TaskSpec
from lanework.values.checks import positive
from lanework.values.durations import Duration, seconds
from lanework.values.errors import ConfigError

DEFAULT_URL = "redis://localhost:6379/0"

_LEASE = 30.0
# By default, Sentinel waits 30 s before a failover, and Cluster 15 s or more. Jobs must outlast that.
_FAILOVER_LEASE = 60.0
_DATABASE_THREADS = 16


class DeclaredTask(Protocol):
    policy: Policy

    @property
    def spec(self) -> TaskSpec: ...


class AppState:
    """An app's settings, what it has declared, and its current store. `App` builds on it."""

    def __init__(
        self, url: str | None, lease: Duration | None, history_budget: int | None, options: Options
    ) -> None:
        self.tasks: Mapping[str, DeclaredTask] = {}
        """By name and by alias."""
        self.queues: dict[str, Queue] = {}
        self.to_database_thread: Callable[..., Awaitable[Any]] = _to_own_thread
        """How async code reaches a thread that may query the database, and that has its transaction."""
        self.configure(url, lease, history_budget, options)

    def configure(
        self, url: str | None, lease: Duration | None, history_budget: int | None, options: Options
    ) -> None:
        """Take the constructor's settings. Django's app exists before its settings can be read."""
        self.history_budget = positive(history_budget, "history_budget (in bytes)")
        self.lease = lease
        self._options = checked(options)
        self.use_url(url)

    @property
    def lease(self) -> float:
        return self._lease or (_FAILOVER_LEASE if self.store.client.fails_over else _LEASE)

    @lease.setter
    def lease(self, lease: Duration | None) -> None:
        chosen = None if lease is None else seconds(lease, "lease")
        if chosen is not None and chosen < 1:
            raise ConfigError("lease must be at least 1 second.")
        self._lease = chosen

    @property
    def configured_url(self) -> str | None:
        return self._url or os.environ.get("LANEWORK_REDIS_URL") or os.environ.get("REDIS_URL") or None

    @cached_property
    def store(self) -> Store:
        return self._store_at(self.configured_url or DEFAULT_URL)

    def _store_at(self, url: str) -> Store:
        # A silent connection must be noticed in time to renew the lease on another.
        timeout = min(max((self._lease or _LEASE) / 4, 1), 5)
        return open_store(Client(url, self._options, timeout=timeout, queue_listener=queue_listener))

    def use_url(self, url: str | None) -> None:
        """Point the app, with its options, at another Redis, or with None at the environment's."""
        store = None if url is None else self._store_at(url)
        if previous := self.__dict__.pop("store", None):
            previous.client.close()
        self._url = url
        if store:
            self.store = store

    def queue_options(self, name: str) -> Queue:
        return self.queues.get(name) or Queue(name)

    def queue_names(self) -> list[str]:
        """The queues that are declared, or that a task names."""
        return list(dict.fromkeys([*self.queues, *(task.spec.queue for task in self.tasks.values())]))

    def database_call(self, function: Callable[..., Any], /, *args: Any) -> Request:
        """For an operation to yield, when it needs the caller's transaction or an outbox's table."""
        return Request(operator.call, self.to_database_thread, function, *args)


async def _to_own_thread(function: Callable[..., Any], /, *args: Any) -> Any:
    """Not the loop's default executor, which the app's own slow calls may have filled."""
    run = contextvars.copy_context().run
    return await asyncio.get_running_loop().run_in_executor(_executor(os.getpid()), run, function, *args)


@cache
def _executor(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(_DATABASE_THREADS, "lanework-database")
