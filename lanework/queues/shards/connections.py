"""Each shard has clients of its own, and all share one pool of connections for each primary."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from lanework.queues.connection.calls import Calls, Pool
from lanework.queues.connection.client import Client
from lanework.queues.connection.connection import AsyncConnection, Connection, SyncConnection
from lanework.queues.connection.discovery import Topology
from lanework.queues.connection.errors import Outage, Silence
from lanework.queues.connection.loop_pool import LoopPool
from lanework.queues.connection.pool import ThreadPool, Work
from lanework.queues.connection.url import Endpoint
from lanework.queues.shards.layout import Layout
from lanework.values.errors import Unavailable

_QUICK_SECONDS = 0.05
_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.1


class _OnePrimary(Topology):
    endpoint: Endpoint

    async def find_primary(self, kind: type[Connection]) -> Endpoint:
        return self.endpoint


class Primaries:
    """One process's pools, and which primary each shard was last found on."""

    def __init__(self, first: Client, prefixes: Sequence[str] = ()) -> None:
        self.pid, self._first, self._never_found = os.getpid(), first, prefixes
        self.endpoints: dict[str, Endpoint] = {}
        """By a shard's prefix."""
        self._pools: dict[Endpoint, Calls] = {}

    async def find(self, topology: Topology, kind: type[Connection]) -> Endpoint:
        found = self.endpoints[topology.address.prefix] = await topology.find_primary(kind)
        self.place_all(topology)
        return found

    def place_all(self, topology: Topology) -> None:
        """The first answer that the Cluster gives serves every shard."""
        prefixes, self._never_found = self._never_found, ()
        for prefix in prefixes:
            if endpoint := topology.last_primary_of(prefix):
                self.endpoints.setdefault(prefix, endpoint)

    def pools_at(self, endpoint: Endpoint) -> Calls:
        if endpoint not in self._pools:
            first = self._first
            topology = _OnePrimary(first.address, first.timeout, check=first.checks_server)
            topology.endpoint = endpoint
            self._pools.setdefault(endpoint, Calls(topology, first.pool_size, first.queue_listener))
        return self._pools[endpoint]

    def forget(self, prefix: str) -> None:
        if endpoint := self.endpoints.pop(prefix, None):
            self.pools_at(endpoint).close()

    def close(self) -> None:
        for pools in [*self._pools.values()]:
            pools.close()


class Health(Protocol):
    def refuse_if_down(self, *, is_quick: bool) -> None: ...

    def note_outage_of(self, primary: Endpoint, *, is_silent: bool) -> None: ...


class _SharedPool:
    """Stands for the pool of whichever primary has a shard: that of the threads, or of the running loop."""

    def __init__(
        self, client: ShardClient, topology: Topology, primaries: Primaries, kind: type[Connection]
    ) -> None:
        self._topology, self._primaries, self._kind = topology, primaries, kind
        self._health, self._is_quick = client.health, client.is_quick

    def current(self) -> _SharedPool:
        return self

    async def use(self, work: Work, *, probe: bool) -> list[Any]:
        topology, primaries = self._topology, self._primaries
        self._health.refuse_if_down(is_quick=self._is_quick)
        endpoint = primaries.endpoints.get(topology.address.prefix) or await primaries.find(
            topology, self._kind
        )
        try:
            return await pool_for(primaries.pools_at(endpoint), self._kind).use(work, probe=probe)
        except Outage as outage:
            self._health.note_outage_of(endpoint, is_silent=(is_silent := isinstance(outage, Silence)))
            if self._is_quick and is_silent:  # A second wait could outlast a lease.
                self.clear()
                topology.rotate_seeds()
                url = topology.address.safe_url
                raise Unavailable(f"Redis at {url} is unavailable: {outage}.", url=url) from None
            raise

    async def sleep(self, seconds: float) -> None:
        await (ThreadPool if self._kind is SyncConnection else LoopPool).sleep(seconds)

    def clear(self) -> None:
        self._primaries.forget(self._topology.address.prefix)


class ShardClient(Client):
    """A `quick` one gives up at once, for a caller that has other shards to serve."""

    def __init__(
        self,
        first: Client,
        prefix: str,
        layout: Layout,
        primaries: Callable[[], Primaries],
        health: Health,
        *,
        quick: bool,
    ) -> None:
        vars(self).update(vars(first))
        self.address = replace(first.address, prefix=prefix)
        self.prefix, self.shards, self._calls_by_pid = prefix, layout.count, {}
        self._count, self._primaries, self.health, self.is_quick = (
            layout.stored_count,
            primaries,
            health,
            quick,
        )

    @property
    def primary(self) -> Endpoint | None:
        """Where the last call went."""
        return self._primaries().endpoints.get(self.prefix)

    def wait(
        self, keys: Sequence[str], seconds: float, *, only_if_spare: bool = False
    ) -> tuple[bytes, bytes] | None:
        """It polls, since a command that blocks would take a connection for each shard."""
        began = time.monotonic()
        while not (popped := self.pop(keys)) and (waited := time.monotonic() - began) < seconds:
            time.sleep(poll_pause(waited))
        return popped

    def pop(self, keys: Sequence[str]) -> tuple[bytes, bytes] | None:
        popped = self.call("LMPOP", len(keys), *keys, "LEFT", retry=False)
        return (popped[0], popped[1][0]) if popped else None

    def _start_in_this_process(self) -> Calls:
        topology, primaries = Topology(self.address, self.timeout, check=False), self._primaries()
        if self.is_quick:
            topology.outages.shorten(_QUICK_SECONDS)
        calls: Any = Calls(topology, self.pool_size, self.queue_listener)
        calls.script_keys = (2, self.prefix, self.prefix + self._count)
        calls.threads = _SharedPool(self, topology, primaries, SyncConnection)
        calls.loops = _SharedPool(self, topology, primaries, AsyncConnection)
        self._calls_by_pid = {os.getpid(): calls}
        return self._calls()


def pool_for(calls: Calls, kind: type[Connection]) -> Pool:
    return calls.threads if kind is SyncConnection else calls.loops.current()


def poll_pause(waited: float) -> float:
    return min(max(waited / 10, _SHORTEST_POLL), _LONGEST_POLL)
