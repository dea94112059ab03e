"""When a call is repeated, and how a replica confirms a write. Threads and event loops share these rules."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import redis
from hiredis import ReplyError

from lanework.queues.connection.connection import Connection, SyncConnection, pack
from lanework.queues.connection.discovery import Topology
from lanework.queues.connection.errors import (
    FullOnRepeat,
    Outage,
    accept,
    error_of,
    is_error,
    key_refusal,
    outage_of,
)
from lanework.queues.connection.keys import Key
from lanework.queues.connection.loop_pool import LoopPool, LoopPools
from lanework.queues.connection.pool import QueueListener, ThreadPool, Work
from lanework.queues.connection.rq_client import make_client
from lanework.queues.connection.script import Script
from lanework.queues.connection.server import has_replicas, parse_info
from lanework.values.errors import Unavailable

Pool = ThreadPool | LoopPool

_LONGEST_PAUSE = 0.25
_CONFIRM_SECONDS = 1
_TURNED_AWAY = ("READONLY ", "LOADING ", "MASTERDOWN ", "MOVED ", "CLUSTERDOWN ", "NOREPLICAS ", "NOAUTH ")
_FULL_ON_REPEAT = "it is full, and the reply to an earlier try was lost"
_REPLICAS_KNOWN_SECONDS = 2.0
# A network may drop an idle connection, and say so only when it is next used. After this long, a PING takes
# that risk in place of a script whose repeat would be in doubt.
_PING_AFTER_SECONDS = 0.5
_PING = pack(("PING",))
_SHORTEST_WAIT = 0.01  # Redis rounds a wait down to milliseconds, and takes 0 to mean for ever.
_LENGTHS = {"H": "HLEN", "L": "LLEN", "S": "SCARD", "Z": "ZCARD"}  # by a command's first letter

# WAIT covers only what its own connection wrote, and a script that finds its work already done writes
# nothing. Replication is ordered, so a replica that has this later write has the earlier one too.
_MARK = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"
# One key only. Once a script's command has named keys of two slots, Valkey 9.1 refuses every later script.
_READ_UNDECLARED = "#!lua flags=no-writes\nreturn redis.call('EXISTS', ARGV[1])"


class Calls:
    """One process's pools, and the calls that `Client` describes."""

    def __init__(self, topology: Topology, size: int, listener: Callable[[], QueueListener | None]) -> None:
        self.topology = topology
        connect = partial(topology.connect, SyncConnection)
        self.threads = ThreadPool(size, connect, partial(topology.connect_another, SyncConnection), listener)
        self.loops = LoopPools(self.threads, topology, listener)
        self._blocking = ThreadPool(sys.maxsize, connect, connect, listener)
        self._spare = ThreadPool(sys.maxsize, self._connect_if_spare, self._connect_if_spare, listener)
        self._outages, self._listener = topology.outages, listener
        self._may_reach_keys = self._has_warned = False
        self._redis_py: redis.Redis | None = None
        self._prefix, self._url = topology.address.prefix, topology.address.safe_url
        self.script_keys: tuple[int | str, ...] = (1, self._prefix)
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
        patient: bool = False,
    ) -> Any:
        confirm = confirm and self.topology.address.confirm
        send = self._send_confirmed if confirm else Connection.exchange
        may_have_run = False

        async def work(connection: "Connection") -> "list[Any]":
            nonlocal first_try, may_have_run
            if not self._may_reach_keys:
                await self._check_keys(connection)
            now = time.monotonic()
            if confirm and now >= connection.replicas_known_until:
                await self._look_for_replicas(connection)
            if mark_repeat and now - connection.used_at > _PING_AFTER_SECONDS:
                await connection.exchange(_PING)
            now, earlier_try, is_repeat = time.monotonic(), first_try, may_have_run
            given = (*args, round((now - first_try) * 1000)) if first_try and mark_repeat else args
            first_try, may_have_run = first_try or now, True
            replies = await send(connection, pack(("EVALSHA", script.sha, *self.script_keys, *given)))
            if type(replies[0]) is ReplyError:
                if is_error(replies[0], "NOSCRIPT"):
                    replies = await send(connection, pack(("EVAL", script.source, *self.script_keys, *given)))
                if is_error(replies[0], _TURNED_AWAY):
                    first_try, may_have_run = earlier_try, is_repeat
                # RedisFull would say that nothing was written, and an earlier try may have written.
                if is_repeat and type(replies[0]) is ReplyError and "OOM " in str(replies[0]):
                    raise Outage(_FULL_ON_REPEAT)
            return replies

        return accept((await self._perform(pool, work, retry, patient))[0], self._url)

    async def call(
        self,
        pool: Pool,
        command: tuple[Any, ...],
        retry: bool,
        move_damaged: Callable[[], Script] | None,
        patient: bool,
    ) -> Any:
        work = _sending(pack(command))
        (reply,) = await self._perform(pool, work, retry, patient)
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
        self,
        keys: Sequence[str],
        seconds: float,
        move_damaged: Callable[[], Script] | None,
        only_if_spare: bool,
    ) -> tuple[bytes, bytes] | None:
        seconds = max(seconds, _SHORTEST_WAIT)
        work = _sending(pack(("BLPOP", *keys, f"{seconds:.3f}")), blocks_for=seconds)
        (reply,) = await self._perform(self._spare if only_if_spare else self._blocking, work, False)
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
        for pool in (self.threads, self._blocking, self._spare, self.loops):
            pool.clear()

    async def _connect_if_spare(self) -> SyncConnection:
        # max_connections=1 is for a host that allows fewer connections than it says.
        if self.threads.size > 1 and (connection := await self.topology.connect_another(SyncConnection)):
            return connection
        raise Unavailable(f"Redis at {self._url} has no connection to spare.", url=self._url)

    async def _perform(self, pool: Pool, work: Work, retry: bool, patient: bool = False) -> list[Any]:
        """Try `work` until the primary serves it. Error replies that are no outage are returned."""
        give_up_at, failed_at, pause, outages = 0.0, 0.0, 0.0, self._outages
        while True:
            try:
                # A single try must not be spent on a connection that the server closed while it was idle.
                replies = await pool.use(work, probe=not retry)
                for reply in replies:
                    if type(reply) is ReplyError:
                        self._raise_if_outage(reply)
                outages.has_served = True
                if patient:
                    outages.began = None
                return replies
            except Outage as outage:
                cause = str(outage)
            self._clear_pools()
            self.topology.rotate_seeds()
            now, is_full = time.monotonic(), cause == _FULL_ON_REPEAT
            if is_full and patient:  # Redis is back, so the long wait is over.
                give_up_at, patient, outages.began = 0, False, None
            failed_at, give_up_at = failed_at or now, give_up_at or outages.give_up_at(patient=patient)
            if patient and (listener := self._listener()):
                listener(failed_at)  # The wait must not use up a running job's timeout.
            if not retry or now >= give_up_at:
                raise (FullOnRepeat if is_full else Unavailable)(
                    f"Redis at {self._url} is unavailable: {cause}. "
                    "Check that it is running and that the URL is right.",
                    url=self._url,
                )
            await pool.sleep(pause)
            pause = min(pause * 2 + 0.02, _LONGEST_PAUSE)

    def _raise_if_outage(self, reply: ReplyError) -> None:
        if refusal := outage_of(reply):
            raise refusal
        if is_error(reply, ("NOAUTH", "WRONGPASS")) and self.topology.address.credential_provider is not None:
            raise Outage("the connection's token has expired")

    async def _check_keys(self, connection: Connection) -> None:
        """Before the first script: one that is refused a key midway would leave half of its writes."""
        keys = Key.settings.under(self._prefix), Key.counts.under(self._prefix)
        request = pack(("EXISTS", *keys)) + pack(("EVAL", _READ_UNDECLARED, 1, self._prefix, keys[0]))
        for reply in await connection.exchange(request, 2):
            if type(reply) is ReplyError and (error := outage_of(reply) or key_refusal(reply, self._url)):
                raise error
        self._may_reach_keys = True

    async def _send_confirmed(self, connection: Connection, request: bytes) -> list[Any]:
        if not connection.has_replicas:
            return await connection.exchange(request)

        reply, marked, confirmed = await connection.exchange(
            request + self._confirmation, 3, blocks_for=_CONFIRM_SECONDS
        )
        if type(reply) is ReplyError:
            return [reply]
        accept(marked, self._url)
        if type(confirmed) is ReplyError:
            self._raise_if_outage(confirmed)
            await self._do_without_wait(connection, confirmed)
        if confirmed:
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

    async def _do_without_wait(self, connection: Connection, refusal: ReplyError) -> None:
        """The write is stored, so the call stands. WAIT is tried again after the next look for replicas."""
        connection.has_replicas = False
        await self.topology.check_not_replaced(connection)
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("lanework").warning(
                "Redis at %s refuses WAIT (%s), so no replica confirms a job, and a failover could lose the "
                "last ones. Allow WAIT if you can, or add ?confirm=off to the URL to accept that risk.",
                self._url,
                str(refusal)[:100].strip(),
            )

    async def _look_for_replicas(self, connection: Connection) -> None:
        (reply,) = await connection.exchange(pack(("INFO", "replication")))
        if type(reply) is ReplyError:
            self._raise_if_outage(reply)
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
