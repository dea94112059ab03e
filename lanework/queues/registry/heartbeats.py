"""A worker's record and its children's leases."""

from __future__ import annotations

import os
import platform
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

from lanework.queues.enqueue.errors import rq_worker_error
from lanework.queues.limits import terms
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.tasks import registry
from lanework.tasks.full_redis import history_budget

if TYPE_CHECKING:
    from lanework.app import App


def new_name() -> str:
    return f"{socket.gethostname().partition('.')[0][:32]}-{os.getpid()}-{os.urandom(3).hex()}"


def new_consumer() -> str:
    return os.urandom(7).hex()


Health = Literal["starting", "working", "stuck"]
"""A worker is stuck once it has had no process that can run jobs for a while, and starting until then."""


@dataclass(frozen=True)
class ProcessSize:
    """What each process of a worker takes at once, and the bytes that it may use."""

    threads: int
    async_jobs: int
    max_memory: int | None

    def encode(self) -> str:
        return f"{self.threads} {self.async_jobs} {self.max_memory or 0}"

    @classmethod
    def decode(cls, raw: bytes | None) -> ProcessSize | None:
        threads, async_jobs, max_memory, *_ = map(number, [*(raw or b"").split(), b"", b"", b""])
        return cls(threads, async_jobs, max_memory or None) if threads and async_jobs else None


@dataclass(frozen=True)
class HeartbeatReply:
    lost: frozenset[str]
    """Holders whose jobs have been reclaimed."""
    canceling: frozenset[str]
    needs_leader: bool
    routes: int
    """Changes whenever a route is added or forgotten, and so whenever `app_queues` may have changed."""


class Registration:
    """One worker as Redis knows it. `use_loop` says whether it runs async tasks on an event loop."""

    def __init__(
        self,
        app: App,
        name: str,
        *,
        use_loop: bool,
        rescue: bool = False,
        capacity: ProcessSize | None = None,
    ) -> None:
        self._capacity = capacity
        self._app = app
        self._name = name
        self._use_loop = use_loop
        self._rescue = rescue
        self._registered_for: list[str] | None = None
        self._forgotten_routes: int | None = None
        """How many routes Redis had forgotten at the last beat. None before the first."""

    def beat(
        self,
        queues: Sequence[str],
        new: Sequence[str],
        consumers: Sequence[str],
        *,
        calls: Sequence[int] = (),
        busy: bool = False,
        stopping: bool = False,
        health: Health = "working",
    ) -> HeartbeatReply:
        """Renew the leases of `consumers`, among which those in `new` get their first.

        `calls` has the last call that each had answered. A Redis that lost that call has lost its claims.
        """
        queues, is_first = list(queues), self._forgotten_routes is None
        record: dict[str, Any] = {"state": "busy" if busy else "idle", "stopping": stopping, "health": health}
        if queues != self._registered_for:
            record |= {"queues": queues, "forgotten_routes": self._forgotten_routes}

        def send(record: dict[str, Any]) -> list[Any]:
            request = [self._name, round(self._app.lease * 1000), record, new, consumers, calls]
            return list(scripts.run(self._app.store.client, "registry/heartbeat", scripts.pack(request)))

        reply = [b"unknown"] if is_first else send(record)
        if reply[0] == b"unknown":
            registry.publish(self._app)
            reply = send(record | {"queues": queues, "introduction": self._introduction(is_first)})
        if reply[0] == b"stock worker":
            raise rq_worker_error(text(reply[1]), text(reply[2]))
        details: list[Any] = reply[1:]
        lost, canceling, needs_leader, routes, forgotten = details
        # Forgetting a queue unregisters its workers. One that was told to serve it registers again.
        self._registered_for = queues if is_first or forgotten == self._forgotten_routes else None
        self._forgotten_routes = forgotten
        # A forgotten route takes one from the routes, so counting it twice makes each change an increase.
        changes = routes + 2 * forgotten
        return HeartbeatReply(
            frozenset(map(text, lost)), frozenset(map(text, canceling)), bool(needs_leader), changes
        )

    def _introduction(self, is_first: bool) -> dict[str, Any]:
        return {
            "is_first": is_first,
            "hostname": socket.gethostname(),
            "pid": os.getpid(),
            "version": f"lanework {version('lanework')}",
            "python_version": platform.python_version(),
            "rescue": self._rescue,
            "capacity": self._capacity and self._capacity.encode(),
            "history_budget": history_budget(self._app),
            "policies": self._policies(),
            "terms": terms.declared_by(self._app),
            "concurrency": terms.queue_concurrency(self._app),
        }

    def _policies(self) -> dict[str, Any]:
        """What a claim must know of each task, to which Redis adds its limits. Plain tasks need no entry."""
        policies = {}
        for name, task in self._app.tasks.items():
            loop = self._use_loop and task.is_async and not task.policy.isolated
            if loop or task.policy.max_age:
                policies[name] = {"loop": loop, "max_age": task.policy.max_age is not None, "limits": []}
        return policies


class Heartbeats(Subject):
    def sign_off(self, name: str) -> None:
        """A worker whose last beat said "stuck" leaves its queues as if it had vanished."""
        scripts.run(self._client, "registry/sign_off", name)
