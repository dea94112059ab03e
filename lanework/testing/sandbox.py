"""Stands a private Redis in for that of every App."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, Self

import pytest

from lanework.app import App
from lanework.queues.link import Link, Script

_JOB_IDS = slice(2, None, 6)  # among the arguments of lua/lib/enqueue_all.lua


class WatchedLink(Link):
    """A real link that also notes the order of enqueues, which ids made in one millisecond do not tell."""

    def __init__(self, url: str, after_enqueue: Callable[[], None]) -> None:
        super().__init__(url)
        self.positions: dict[object, int] = {}
        self._after_enqueue = after_enqueue

    def run(self, script: Script, *args: bytes | str | float, **options: Any) -> Any:
        reply = super().run(script, *args, **options)
        if script.name in ("enqueue", "enqueue_plain"):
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
        self._link: WatchedLink | None = None
        self._starting = Lock()
        self._patch = pytest.MonkeyPatch()

    @property
    def link(self) -> WatchedLink:
        """Made at first use, so that a missing redis-server fails the test and not the whole run."""
        with self._starting:
            if self._link is None:
                link = WatchedLink(self._start_server(), lambda: self.after_enqueue())
                link.call("FLUSHALL")
                self._link = link
            return self._link

    @contextmanager
    def installed(self) -> Iterator[Self]:
        """A property on the class outranks whatever link an app has, or is given by `use_url` meanwhile."""

        def link_of(app: App) -> Link:
            self.apps[app] = None
            return self.link

        def keep_for_later(app: App, link: Link) -> None:
            vars(app)["link"] = link

        try:
            self._patch.setattr(App, "link", property(link_of, keep_for_later))
            self._patch.setattr(App, "configured_url", property(lambda app: link_of(app).url))
            yield self
        finally:
            self._patch.undo()
            if self._link:
                self._link.close()
