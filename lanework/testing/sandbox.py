"""Stands a private Redis in for that of every App."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock
from typing import Any, Self

import pytest

from lanework.app import App
from lanework.queues.connection.client import Client, Script
from lanework.queues.store import Store

_JOB_IDS = slice(2, None, 6)  # among the arguments of enqueue/_enqueue_all.lua


class WatchedClient(Client):
    """A real client that also notes the order of enqueues, which ids made in one millisecond do not tell."""

    def __init__(self, url: str, after_enqueue: Callable[[], None]) -> None:
        super().__init__(url)
        self.positions: dict[object, int] = {}
        self._after_enqueue = after_enqueue

    def run(self, script: Script, *args: bytes | str | float, **options: Any) -> Any:
        reply = super().run(script, *args, **options)
        if script.name in ("enqueue/enqueue", "enqueue/enqueue_plain"):
            for job_id in args[_JOB_IDS]:
                self.positions.setdefault(job_id, len(self.positions))
            self._after_enqueue()
        return reply


class Sandbox:
    def __init__(self, start_server: Callable[[], str]) -> None:
        self.apps: dict[App, None] = {}
        """Those that the test has used, in order."""
        self.after_enqueue: Callable[[], None] = lambda: None
        self._start_server = start_server
        self._client: WatchedClient | None = None
        self._starting = Lock()
        self._patch = pytest.MonkeyPatch()

    @property
    def client(self) -> WatchedClient:
        """Made at first use, so that a missing redis-server fails the test and not the whole run."""
        with self._starting:
            if self._client is None:
                client = WatchedClient(self._start_server(), lambda: self.after_enqueue())
                client.call("FLUSHALL")
                self._client = client
            return self._client

    @cached_property
    def store(self) -> Store:
        return Store(self.client)

    @contextmanager
    def installed(self) -> Iterator[Self]:
        """A property on the class outranks whatever store an app has, or is given by `use_url` meanwhile."""

        def store_of(app: App) -> Store:
            self.apps[app] = None
            return self.store

        def keep_for_later(app: App, store: Store) -> None:
            vars(app)["store"] = store

        try:
            self._patch.setattr(App, "store", property(store_of, keep_for_later))
            self._patch.setattr(App, "configured_url", property(lambda app: store_of(app).client.url))
            yield self
        finally:
            self._patch.undo()
            if self._client:
                self._client.close()
