"""When a call is repeated, and how a replica confirms a write. Threads and event loops share these rules."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import redis
from hiredis import ReplyError

from lanework.queues.connection.connection import Connection, SyncConnection, pack
from lanework.queues.connection.discovery import Topology
from lanework.queues.connection.errors import FullOnRepeat, Outage, accept, error_of, is_error, outage_of
from lanework.queues.connection.keys import Key
from lanework.queues.connection.loop_pool import LoopPool, LoopPools
from lanework.queues.connection.pool import QueueListener, ThreadPool, Work
from lanework.queues.connection.rq_client import make_client
from lanework.queues.connection.script import Script
from lanework.queues.connection.server import has_replicas, parse_info
from lanework.values.errors import Unavailable

Pool = ThreadPool | LoopPool

# How long to keep trying after a first failure. Sentinel and Cluster get time to elect a primary.
_RETRY_SECONDS = 0.25
_FAILOVER_RETRY_SECONDS = 8.0
_LONGEST_PAUSE = 0.25
_CONFIRM_SECONDS = 1
_FULL_ON_REPEAT = "it is full, and the reply to an earlier try was lost"
_REPLICAS_KNOWN_SECONDS = 2.0
_SHORTEST_WAIT = 0.01  # Redis rounds a wait down to milliseconds, and takes 0 to mean for ever.
_LENGTHS = {"H": "HLEN", "L": "LLEN", "S": "SCARD", "Z": "ZCARD"}  # by a command's first letter

# WAIT covers only what its own connection wrote, and a script that finds its work already done writes
# nothing. Replication is ordered, so a replica that has this later write has the earlier one too.
_MARK = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"


class Calls:
    """One process's pools, and the calls that `Client` describes."""

    def __init__(self, topology: Topology, size: int, listener: Callable[[], QueueListener | None]) -> None:
        self.topology = topology
        connect = partial(topology.connect, SyncConnection)
        self.threads = ThreadPool(size, connect, partial(topology.connect_another, SyncConnection), listener)
        self.loops = LoopPools(self.threads, topology, listener)
        self._blocking = ThreadPool(sys.maxsize, connect, connect, listener)
        self._redis_py: redis.Redis | None = None
        self._prefix, self._url = topology.address.prefix, topology.address.safe_url
        self._confirmation = pack(("EVAL", _MARK, 1, Key.confirm.under(self._prefix))) + pack(
            ("WAIT", 1, _CONFIRM_SECONDS * 1000)
        )

    async def run(
        self,
        pool: Pool,
        script: Script,
        args: Sequence[Any],
        confirm: bool = False,
        retry: bool = True,
        mark_repeat: bool = False,
        first_try: float = 0,
    ) -> Any:
        send = self._send_confirmed if confirm and self.topology.address.confirm else Connection.exchange

        async def work(connection: "Connection") -> "list[Any]":
            nonlocal first_try
            now = time.monotonic()
            given = (*args, round((now - first_try) * 1000)) if first_try and mark_repeat else args
            first_try = first_try or now
            replies = await send(connection, pack(("EVALSHA", script.sha, 1, self._prefix, *given)))
            if is_error(replies[0], "NOSCRIPT"):
                replies = await send(connection, pack(("EVAL", script.source, 1, self._prefix, *given)))
            return replies

        return accept((await self._perform(pool, work, retry))[0], self._url)

    async def call(
        self, pool: Pool, command: tuple[Any, ...], retry: bool, move_damaged: Callable[[], Script] | None
    ) -> Any:
        work = _sending(pack(command))
        (reply,) = await self._perform(pool, work, retry)
        is_damaged = is_error(reply, "WRONGTYPE")
        if is_damaged and await self._moved(pool, move_damaged, _LENGTHS.get(command[0][0]), command[1:2]):
            (reply,) = await self._perform(pool, work, retry)
        return accept(reply, self._url)

    async def pipeline(self, pool: Pool, commands: Sequence[Sequence[Any]]) -> list[Any]:
        if not commands:
            return []
        request = b"".join([pack(tuple(command)) for command in commands])
        return [
            error_of(reply, self._url) if is_error(reply, "WRONGTYPE") else accept(reply, self._url)
            for reply in await self._perform(pool, _sending(request, len(commands)), True)
        ]

    async def wait(
        self, keys: Sequence[str], seconds: float, move_damaged: Callable[[], Script] | None
    ) -> tuple[bytes, bytes] | None:
        seconds = max(seconds, _SHORTEST_WAIT)
        work = _sending(pack(("BLPOP", *keys, f"{seconds:.3f}")), blocks_for=seconds)
        (reply,) = await self._perform(self._blocking, work, False)
        if is_error(reply, "WRONGTYPE") and await self._moved(self.threads, move_damaged, "LLEN", keys):
            return None
        return None if accept(reply, self._url) is None else (reply[0], reply[1])

    def redis_py(self) -> redis.Redis:
        if self._redis_py is None:
            self._redis_py = make_client(self.topology)
        return self._redis_py

    def close(self) -> None:
        self._clear_pools()
        if self._redis_py is not None:
            self._redis_py.connection_pool.disconnect()

    def _clear_pools(self) -> None:
        for pool in (self.threads, self._blocking, self.loops):
            pool.clear()

    async def _perform(self, pool: Pool, work: Work, retry: bool) -> list[Any]:
        """Try `work` until the primary serves it. Error replies that are no outage are returned."""
        give_up_at, pause = None, 0.0
        while True:
            try:
                # A single try must not be spent on a connection that the server closed while it was idle.
                replies = await pool.use(work, probe=not retry)
                for reply in replies:
                    if type(reply) is ReplyError and (refusal := outage_of(reply)):
                        raise refusal
                    # RedisFull would say that nothing was written, and an earlier try may have written.
                    if give_up_at and type(reply) is ReplyError and "OOM " in str(reply):
                        raise Outage(_FULL_ON_REPEAT)
                return replies
            except Outage as outage:
                cause = str(outage)
            self._clear_pools()
            self.topology.rotate_seeds()
            if give_up_at is None:
                seconds = _FAILOVER_RETRY_SECONDS if self.topology.fails_over else _RETRY_SECONDS
                give_up_at = time.monotonic() + seconds
            if not retry or time.monotonic() >= give_up_at:
                raise (FullOnRepeat if cause == _FULL_ON_REPEAT else Unavailable)(
                    f"Redis at {self._url} is unavailable: {cause}. "
                    "Check that it is running and that the URL is right.",
                    url=self._url,
                )
            await pool.sleep(pause)
            pause = min(pause * 2 + 0.02, _LONGEST_PAUSE)

    async def _send_confirmed(self, connection: Connection, request: bytes) -> list[Any]:
        if time.monotonic() >= connection.replicas_known_until:
            await self._look_for_replicas(connection)
        if not connection.has_replicas:
            return await connection.exchange(request)

        reply, marked, confirmed = await connection.exchange(
            request + self._confirmation, 3, blocks_for=_CONFIRM_SECONDS
        )
        if type(reply) is ReplyError or (accept(marked, self._url) and accept(confirmed, self._url)):
            return [reply]
        await self._look_for_replicas(connection)
        if not connection.has_replicas:  # The last one has left, so this is a lone server now.
            return [reply]
        await self.topology.check_not_replaced(connection)
        raise Unavailable(
            f"Redis at {self._url} took the write, but no replica confirmed it within "
            f"{_CONFIRM_SECONDS} s, so a failover could lose it. Check the replicas, or add "
            "?confirm=off to the URL to accept that risk.",
            url=self._url,
        )

    async def _look_for_replicas(self, connection: Connection) -> None:
        (reply,) = await connection.exchange(pack(("INFO", "replication")))
        info = parse_info(accept(reply, self._url))
        if info.get("role") == "slave":
            raise Outage(f"{connection.endpoint} is a replica, not the primary")
        connection.has_replicas = has_replicas(info)
        if not connection.has_replicas:
            await self.topology.check_not_replaced(connection)
        connection.replicas_known_until = time.monotonic() + _REPLICAS_KNOWN_SECONDS

    async def _moved(
        self, pool: Pool, script: Callable[[], Script] | None, length: str | None, keys: Sequence[Any]
    ) -> bool:
        """Does for a bare command what scripts do with a key of the wrong type: see scripting/_damage.lua."""
        if script and length and all(isinstance(key, str) and key.startswith(self._prefix) for key in keys):
            await self.run(pool, script(), (length, *keys))
            return True
        return False


def _sending(request: bytes, count: int = 1, blocks_for: float = 0) -> Work:
    return lambda connection: connection.exchange(request, count, blocks_for=blocks_for)
