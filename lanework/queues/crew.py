"""A worker's record and its children's leases."""

from __future__ import annotations

import os
import platform
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

from lanework.queues import catalog, scripts
from lanework.queues.link import Link
from lanework.queues.memory import history_budget
from lanework.queues.refusals import stock_worker_error
from lanework.queues.scripts import text

if TYPE_CHECKING:
    from lanework.app import App


def new_name() -> str:
    return f"{socket.gethostname().partition('.')[0][:32]}-{os.getpid()}-{os.urandom(3).hex()}"


def new_holder() -> str:
    return os.urandom(7).hex()


Health = Literal["starting", "working", "stuck"]
"""A worker is stuck once it has had no process that can run jobs for a while, and starting until then."""


@dataclass(frozen=True)
class Capacity:
    """What each process of a worker takes at once, and the bytes that it may use."""

    threads: int
    async_jobs: int
    max_memory: int | None


@dataclass(frozen=True)
class Beat:
    lost: frozenset[str]
    """Holders whose jobs have been reclaimed."""
    canceling: frozenset[str]
    chores_are_free: bool
    routes: int


class Member:
    """One worker as Redis knows it. `use_loop` says whether it runs async tasks on an event loop."""

    def __init__(
        self, app: App, name: str, *, use_loop: bool, rescue: bool = False, capacity: Capacity | None = None
    ) -> None:
        self._capacity = capacity
        self._app = app
        self._name = name
        self._use_loop = use_loop
        self._rescue = rescue
        self._registered_for: list[str] | None = None

    def beat(
        self,
        queues: Sequence[str],
        new: Sequence[str],
        holders: Sequence[str],
        *,
        calls: Sequence[int] = (),
        busy: bool = False,
        stopping: bool = False,
        health: Health = "working",
    ) -> Beat:
        """Renew the leases of `holders`, among which those in `new` get their first.

        `calls` has the last call that each had answered. A Redis that lost that call has lost its claims.
        """
        record: dict[str, Any] = {"state": "busy" if busy else "idle", "stopping": stopping}
        request = [self._name, round(self._app.lease * 1000), queues, record, False, new, holders, calls]
        reply = [b"unknown"]
        if self._registered_for == list(queues):
            reply = scripts.run(self._app.link, "heartbeat", scripts.pack(request))
        if reply[0] == b"unknown":
            catalog.publish(self._app)
            request[3:5] = record | self._introduction(), self._policies()
            reply = scripts.run(self._app.link, "heartbeat", scripts.pack(request))
        if reply[0] == b"stock worker":
            raise stock_worker_error(text(reply[1]), text(reply[2]))
        self._registered_for = list(queues)
        details: list[Any] = reply[1:]
        lost, canceling, chores_are_free, routes = details
        return Beat(
            frozenset(map(text, lost)), frozenset(map(text, canceling)), bool(chores_are_free), routes
        )

    def _introduction(self) -> dict[str, Any]:
        return {
            "starting": self._registered_for is None,
            "hostname": socket.gethostname(),
            "pid": os.getpid(),
            "version": f"lanework {version('lanework')}",
            "python_version": platform.python_version(),
            "rescue": self._rescue,
            "history_budget": history_budget(self._app),
        }

    def _policies(self) -> dict[str, Any]:
        """What a claim must know of each task. Plain tasks need no entry."""
        policies = {}
        for name, task in self._app.tasks.items():
            limits = task.policy.limits
            loop = self._use_loop and task.is_async and not task.policy.isolated
            if loop or limits or task.policy.max_age:
                policies[name] = {
                    "loop": loop,
                    "max_age": task.policy.max_age is not None,
                    "per_tenant": any(limit.per_tenant for limit in limits),
                    "limits": [
                        (
                            limit.name,
                            limit.concurrency or 0,
                            limit.rate.starts if limit.rate else 0,
                            limit.rate.period * 1000 if limit.rate else 0,
                            limit.per_tenant,
                        )
                        for limit in limits
                    ],
                }
        return policies


def sign_off(link: Link, name: str) -> None:
    scripts.run(link, "sign_off", name)
