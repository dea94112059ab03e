"""The way to an app's Redis: scripts and commands, carried through dropped connections and failovers."""

import asyncio
import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from hiredis import ReplyError

from lanework.queues.connection.connection import Connection, pack
from lanework.queues.connection.discovery import Topology
from lanework.queues.connection.errors import Outage, Silence, error_of, outage_of
from lanework.queues.connection.keys import Key
from lanework.queues.connection.pool import Pool
from lanework.queues.connection.server import has_connections_to_spare, has_replicas, parse_info
from lanework.queues.connection.url import Layout, parse_url
from lanework.values.errors import ConfigError, Unavailable

if TYPE_CHECKING:
    import redis

# How long to keep trying after a first failure. Sentinel and Cluster get time to elect a primary.
_PATIENCE = 0.25
_FAILOVER_PATIENCE = 8.0
_LONGEST_PAUSE = 0.25
_CONFIRM_SECONDS = 1
_FULL_ON_REPEAT = "it is full, and the reply to an earlier try was lost"
_REPLICAS_KNOWN_SECONDS = 2.0
_SHORTEST_WAIT = 0.01  # Redis rounds a wait down to milliseconds, and takes 0 to mean for ever.
_LENGTHS = {"H": "HLEN", "L": "LLEN", "S": "SCARD", "Z": "ZCARD"}  # by a command's first letter

# WAIT covers only what its own connection wrote, and a script that finds its work already done writes
# nothing. Replication is ordered, so a replica that has this later write has the earlier one too.
_MARK = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"


class FullOnRepeat(Unavailable):
    """Redis is full, and the reply to an earlier try was lost. That try may have written."""


@dataclass(frozen=True)
class Script:
    name: str
    source: str = field(repr=False)
    sha: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sha", hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest())


class Client:
    """Connects lazily, and is safe to share between threads and to use after a fork."""

    def __init__(
        self, url: str, *, max_connections: int = 4, timeout: float = 5.0, check_server: bool = True
    ) -> None:
        address = parse_url(url)
        if max_connections < 1 or not timeout > 0:
            raise ConfigError("A link needs max_connections of 1 or more, and a timeout above 0.")
        self.url = url
        self.safe_url = address.safe_url
        self.prefix = address.prefix
        self.cluster = address.layout is Layout.CLUSTER
        self._confirms = address.confirm
        self._size = address.max_connections or max_connections
        self._timeout = timeout
        self._topology = Topology(address, timeout, check=check_server)
        self._confirmation = pack(("EVAL", _MARK, 1, Key.confirm.under(self.prefix))) + pack(
            ("WAIT", 1, _CONFIRM_SECONDS * 1000)
        )
        self._redis_py: redis.Redis | None
        self._start_afresh()

    def __repr__(self) -> str:
        return f"Link({self.safe_url!r})"

    def run(
        self,
        script: Script,
        *args: bytes | str | float,
        confirm: bool = False,
        retry: bool = True,
        mark_repeat: bool = False,
        first_try: float = 0,
    ) -> Any:
        """Run a script, which must be safe to run twice, with the prefix as its one key.

        No key may be named just the prefix: its absence is what makes a Cluster node turn a script away
        while the slot moves. With `confirm`, a primary that has replicas must hear from one of them.
        With `mark_repeat`, each try after the first has one more argument: the milliseconds since that one.
        `first_try` is its monotonic time, if an earlier call made it.
        """
        send = self._send_confirmed if confirm and self._confirms else Connection.exchange

        def work(connection: Connection) -> list[Any]:
            nonlocal first_try
            given = (
                (*args, round((time.monotonic() - first_try) * 1000)) if first_try and mark_repeat else args
            )
            first_try = first_try or time.monotonic()
            replies = send(connection, pack(("EVALSHA", script.sha, 1, self.prefix, *given)))
            if type(replies[0]) is ReplyError and str(replies[0]).startswith("NOSCRIPT"):
                replies = send(connection, pack(("EVAL", script.source, 1, self.prefix, *given)))
            return replies

        return self._accept(self._perform(work, retry)[0])

    def call(self, *command: Any, retry: bool = True) -> Any:
        """Run one command. Pass `retry=False` unless it is safe to run twice."""
        request = pack(command)
        (reply,) = self._perform(lambda connection: connection.exchange(request), retry)
        if self._moved_damaged(reply, _LENGTHS.get(command[0][0]), command[1:2]):
            (reply,) = self._perform(lambda connection: connection.exchange(request), retry)
        return self._accept(reply)

    def pipeline(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """Run commands that are safe to run twice in one round trip. WRONGTYPE is returned, not raised."""
        if not commands:
            return []
        request = b"".join([pack(tuple(command)) for command in commands])
        replies = self._perform(lambda connection: connection.exchange(request, len(commands)), True)
        return [
            error_of(reply, self.safe_url)
            if type(reply) is ReplyError and str(reply).startswith("WRONGTYPE")
            else self._accept(reply)
            for reply in replies
        ]

    async def arun(self, script: Script, *args: bytes | str | float, **options: Any) -> Any:
        return await asyncio.to_thread(self.run, script, *args, **options)

    async def acall(self, *command: Any, retry: bool = True) -> Any:
        return await asyncio.to_thread(self.call, *command, retry=retry)

    async def apipeline(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        return await asyncio.to_thread(self.pipeline, commands)

    def info(self, section: str) -> dict[str, Any]:
        return parse_info(self.call("INFO", section))

    def wait(self, keys: Sequence[str], seconds: float) -> tuple[bytes, bytes] | None:
        """Pop from the first of these lists to have an entry, without taking up a pooled connection."""
        seconds = max(seconds, _SHORTEST_WAIT)
        request = pack(("BLPOP", *keys, f"{seconds:.3f}"))
        (reply,) = self._perform(
            lambda connection: connection.exchange(request, blocks_for=seconds), False, blocking=True
        )
        if self._moved_damaged(reply, "LLEN", keys):
            return None
        return None if self._accept(reply) is None else (reply[0], reply[1])

    def redis_py(self) -> "redis.Redis":
        from lanework.queues.connection.rq_client import make_client

        self._notice_fork()
        if self._redis_py is None:
            self._redis_py = make_client(self._topology, self._timeout)
        return self._redis_py

    def close(self) -> None:
        """Close every connection; one in use is closed when its call ends. A later call connects again."""
        self._notice_fork()
        self._pool.clear()
        self._blocking_pool.clear()
        if self._redis_py is not None:
            self._redis_py.connection_pool.disconnect()

    def _start_afresh(self) -> None:
        self._redis_py = None
        self._blocking_pool = Pool(sys.maxsize, self._topology.connect)
        self._pool = Pool(self._size, self._topology.connect, partial(_connect_another, self._topology))

    def _notice_fork(self) -> None:
        # Not os.register_at_fork: servers that fork from C, such as uWSGI, do not run its hooks.
        if self._pool.pid != os.getpid():
            self._start_afresh()

    def _perform(
        self, work: Callable[[Connection], list[Any]], retry: bool, *, blocking: bool = False
    ) -> list[Any]:
        self._notice_fork()
        pool = self._blocking_pool if blocking else self._pool
        give_up_at, pause = None, 0.0
        while True:
            try:
                # A single try must not be spent on a connection that the server closed while it was idle.
                replies = pool.use(work, probe=not retry)
                for reply in replies:
                    if type(reply) is ReplyError and (refusal := outage_of(reply)):
                        raise refusal
                    # RedisFull would say that nothing was written, and an earlier try may have written.
                    if give_up_at and type(reply) is ReplyError and "OOM " in str(reply):
                        raise Outage(_FULL_ON_REPEAT)
                return replies
            except Outage as outage:
                cause = str(outage)
            self._pool.clear()
            self._blocking_pool.clear()
            self._topology.doubt()
            if give_up_at is None:
                patience = _FAILOVER_PATIENCE if self._topology.fails_over else _PATIENCE
                give_up_at = time.monotonic() + patience
            if not retry or time.monotonic() >= give_up_at:
                raise (FullOnRepeat if cause == _FULL_ON_REPEAT else Unavailable)(
                    f"Redis at {self.safe_url} is unavailable: {cause}. "
                    "Check that it is running and that the URL is right.",
                    url=self.safe_url,
                )
            time.sleep(pause)
            pause = min(pause * 2 + 0.02, _LONGEST_PAUSE)

    def _send_confirmed(self, connection: Connection, request: bytes) -> list[Any]:
        if time.monotonic() >= connection.replicas_known_until:
            self._look_for_replicas(connection)
        if not connection.has_replicas:
            return connection.exchange(request)

        reply, marked, confirmed = connection.exchange(
            request + self._confirmation, 3, blocks_for=_CONFIRM_SECONDS
        )
        if type(reply) is ReplyError or (self._accept(marked) and self._accept(confirmed)):
            return [reply]
        self._look_for_replicas(connection)
        if not connection.has_replicas:  # The last one has left, so this is a lone server now.
            return [reply]
        self._topology.check_not_replaced(connection.endpoint)
        raise Unavailable(
            f"Redis at {self.safe_url} took the write, but no replica confirmed it within "
            f"{_CONFIRM_SECONDS} s, so a failover could lose it. Check the replicas, or add "
            "?confirm=off to the URL to accept that risk.",
            url=self.safe_url,
        )

    def _look_for_replicas(self, connection: Connection) -> None:
        (reply,) = connection.exchange(pack(("INFO", "replication")))
        info = parse_info(self._accept(reply))
        if info.get("role") == "slave":
            raise Outage(f"{connection.endpoint} is a replica, not the primary")
        connection.has_replicas = has_replicas(info)
        if not connection.has_replicas:
            self._topology.check_not_replaced(connection.endpoint)
        connection.replicas_known_until = time.monotonic() + _REPLICAS_KNOWN_SECONDS

    def _moved_damaged(self, reply: Any, length: str | None, keys: Sequence[Any]) -> bool:
        """Does for a bare command what scripts do with a key of the wrong type: see scripting/_damage.lua."""
        if not (type(reply) is ReplyError and str(reply).startswith("WRONGTYPE") and length):
            return False
        if not all(isinstance(key, str) and key.startswith(self.prefix) for key in keys):
            return False
        from lanework.queues.scripting.scripts import script  # That module imports this one.

        self.run(script("scripting/move_damaged"), length, *keys)
        return True

    def _accept(self, reply: Any) -> Any:
        if type(reply) is ReplyError:
            raise error_of(reply, self.safe_url)
        return reply


def _connect_another(topology: Topology) -> Connection | None:
    try:
        with ExitStack() as unless_kept:
            connection = unless_kept.enter_context(closing(topology.connect()))
            (reply,) = connection.exchange(pack(("INFO", "clients")))
            if type(reply) is ReplyError or not has_connections_to_spare(parse_info(reply)):
                return None
            unless_kept.pop_all()
            return connection
    except Silence:
        raise
    except Outage:  # Over TLS, a server at its limit hangs up without saying why.
        return None
