"""A worker's record and its children's leases."""

from __future__ import annotations

import os
import platform
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lanework.queues.claims.shard_leases import ShardLeases
from lanework.queues.connection.client import Client
from lanework.queues.enqueue.errors import rq_worker_error
from lanework.queues.limits import settings
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

USABLE_LEASE = 0.9
"""Jobs are stopped after this share of the lease, so that they are dead before anyone else may start them."""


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
    """Consumers whose jobs have been reclaimed."""
    canceling: frozenset[str]
    needs_leader: bool
    routes: int
    """Changes whenever a route is added or forgotten, and so whenever `app_queues` may have changed."""
    is_by_shard: bool = False
    """Whether it has renewed the leases `by_shard`, which then say which are lost."""
    is_complete: bool = True
    """Whether every shard has answered."""
    shards_down: Sequence[str] = ()


@dataclass(frozen=True)
class WorkerStatus:
    """What each heartbeat says."""

    busy: bool = False
    stopping: bool = False
    health: Health = "working"


@dataclass(frozen=True)
class Leases:
    """The consumers whose leases a heartbeat renews."""

    consumers: Sequence[str]
    new: Sequence[str] = ()
    """Those that have had no lease yet."""
    calls: Sequence[int] = ()
    """The last call that each had answered. A Redis that has lost that call has lost its claims."""
    by_shard: Sequence[ShardLeases] = ()


@dataclass(frozen=True)
class WorkerProfile:
    """What a worker says only when Redis does not know it."""

    is_rescue: bool
    size: ProcessSize | None
    history_budget: int | None
    """None leaves it to follow the limit that is learned."""
    loop_tasks: Collection[str]
    """Those whose jobs it runs on an event loop."""
    max_age_tasks: Collection[str]
    chunked_tasks: Mapping[str, tuple[int, int]]
    """The size of each one's chunks, and the milliseconds for which it waits to fill one."""
    limits: settings.LimitsByTask
    queue_concurrency: Mapping[str, int]


class Registration:
    """One worker as Redis knows it. `introduce` is called whenever Redis does not know the worker."""

    def __init__(
        self, client: Client, name: str, lease: float, introduce: Callable[[], WorkerProfile]
    ) -> None:
        self._client, self._name, self._lease, self._introduce = client, name, lease, introduce
        self._registered_for: list[str] | None = None
        self._forgotten_routes: int | None = None
        """How many routes Redis had forgotten at the last heartbeat. None before the first."""

    def beat(self, queues: Sequence[str], leases: Leases, status: WorkerStatus) -> HeartbeatReply:
        queues, is_first = list(queues), self._forgotten_routes is None
        record: dict[str, Any] = {
            "state": "busy" if status.busy else "idle",
            "stopping": status.stopping,
            "health": status.health,
        }
        if queues != self._registered_for:
            record |= {"queues": queues, "forgotten_routes": self._forgotten_routes}

        reply = [b"unknown"] if is_first else self._send(record, leases)
        if reply[0] == b"unknown":
            introduction = _introduction(self._introduce(), is_first)
            reply = self._send(record | {"queues": queues, "introduction": introduction}, leases)
        if reply[0] == b"rq worker":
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

    def _send(self, record: dict[str, Any], leases: Leases) -> list[Any]:
        request = [self._name, round(self._lease * 1000), record, leases.new, leases.consumers, leases.calls]
        return list(scripts.run(self._client, "registry/heartbeat", scripts.pack(request)))


class Heartbeats(Subject):
    def registration(self, name: str, lease: float, introduce: Callable[[], WorkerProfile]) -> Registration:
        return Registration(self._client, name, lease, introduce)

    def sign_off(self, name: str) -> None:
        """A worker whose last heartbeat said "stuck" leaves its queues as if it had vanished."""
        scripts.run(self._client, "registry/sign_off", name)


def _introduction(profile: WorkerProfile, is_first: bool) -> dict[str, Any]:
    from importlib.metadata import version  # It is slow to import, and only workers need it.

    on_loop, with_max_age, chunked = profile.loop_tasks, profile.max_age_tasks, profile.chunked_tasks
    return {
        "is_first": is_first,
        "hostname": socket.gethostname(),
        "pid": os.getpid(),
        "version": f"lanework {version('lanework')}",
        "python_version": platform.python_version(),
        "rescue": profile.is_rescue,
        "capacity": profile.size and profile.size.encode(),
        "history_budget": profile.history_budget or "",
        # What a claim must know of each task. Redis adds the limits, and other tasks need no entry.
        "policies": {
            task: {"loop": task in on_loop, "max_age": task in with_max_age, "limits": []}
            | {"chunk": chunked.get(task, False)}
            for task in (*on_loop, *with_max_age, *chunked)
        },
        "terms": settings.encode(profile.limits),
        "concurrency": profile.queue_concurrency,
    }
