"""The client through which a store runs scripts and commands, from threads and from event loops.

Importing redis-py takes longer than importing all of Lanework, so it is put off until the first call.
"""

from __future__ import annotations

# redis-py needs this, and it cannot be imported once the main thread has ended, as in an exit hook.
import concurrent.futures.thread  # noqa: F401
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lanework.queues.connection.errors import FullOnRepeat
from lanework.queues.connection.options import Options
from lanework.queues.connection.pool import QueueListener, run_sync
from lanework.queues.connection.script import Script
from lanework.queues.connection.server import parse_info
from lanework.queues.connection.url import Layout, parse_url
from lanework.values.errors import ConfigError

if TYPE_CHECKING:
    import redis

    from lanework.queues.connection.calls import Calls
    from lanework.queues.connection.discovery import Topology

__all__ = ["Client", "FullOnRepeat", "Script"]


class Client:
    """Connects lazily. It is safe to share between threads and event loops, and to use after a fork.

    `queue_listener` is asked, in the context of a caller that must wait for a connection, whom to tell so.
    """

    def __init__(
        self,
        url: str,
        options: Options | None = None,
        *,
        max_connections: int = 4,
        timeout: float = 5.0,
        check_server: bool = True,
        queue_listener: Callable[[], QueueListener | None] = lambda: None,
    ) -> None:
        address = parse_url(url, options)
        if max_connections < 1 or not timeout > 0:
            raise ConfigError("A client needs max_connections of 1 or more, and a timeout above 0.")
        self.url, self.options = url, options
        self.safe_url = address.safe_url
        self.prefix = address.prefix
        self.cluster = address.layout is Layout.CLUSTER
        self.fails_over = address.fails_over
        self.move_damaged: Callable[[], Script] | None = None
        """Gives the script that moves a key of the wrong type aside. The store sets it."""
        self.shards = 1
        """How many the app has, if this is the client of one of them."""
        self.on_close: list[Callable[[], None]] = []
        self.address, self.timeout, self.checks_server = address, timeout, check_server
        self.pool_size = address.max_connections or max_connections
        self.queue_listener = queue_listener
        # Not os.register_at_fork: servers that fork from C, such as uWSGI, do not run its hooks.
        self._calls_by_pid: dict[int, Calls] = {}

    def __repr__(self) -> str:
        return f"Client({self.safe_url!r})"

    @property
    def topology(self) -> Topology:
        return self._calls().topology

    def run(
        self,
        script: Script,
        *args: bytes | str | float,
        confirm: bool = False,
        retry: bool = True,
        mark_repeat: bool = False,
        first_try: float = 0,
        patient: bool = False,
    ) -> Any:
        """Run a script, which must be safe to run twice, with the prefix as its one key.

        No key may be named just the prefix: its absence is what makes a Cluster node turn a script away
        while the slot moves. With `confirm`, a primary that has replicas must hear from one of them.
        With `mark_repeat`, each try after the first has one more argument: the milliseconds since that one.
        `first_try` is its monotonic time, if an earlier call made it.
        A `patient` call waits for a failover behind one address: see outages.py.
        """
        calls = self._calls()
        return run_sync(
            calls.run(calls.threads, script, args, confirm, retry, mark_repeat, first_try, patient)
        )

    def call(self, *command: Any, retry: bool = True, patient: bool = False) -> Any:
        """Run one command. Pass `retry=False` unless it is safe to run twice."""
        calls = self._calls()
        return run_sync(calls.call(calls.threads, command, retry, self.move_damaged, patient))

    def pipeline(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """Run commands that are safe to run twice in one round trip. WRONGTYPE is returned, not raised."""
        calls = self._calls()
        return run_sync(calls.pipeline(calls.threads, commands))

    async def arun(
        self,
        script: Script,
        *args: bytes | str | float,
        confirm: bool = False,
        retry: bool = True,
        mark_repeat: bool = False,
        first_try: float = 0,
        patient: bool = False,
    ) -> Any:
        calls = self._calls()
        pool = calls.loops.current()
        return await calls.run(pool, script, args, confirm, retry, mark_repeat, first_try, patient)

    async def acall(self, *command: Any, retry: bool = True, patient: bool = False) -> Any:
        calls = self._calls()
        return await calls.call(calls.loops.current(), command, retry, self.move_damaged, patient)

    async def apipeline(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        calls = self._calls()
        return await calls.pipeline(calls.loops.current(), commands)

    def info(self, section: str) -> dict[str, Any]:
        return parse_info(self.call("INFO", section))

    def wait(
        self, keys: Sequence[str], seconds: float, *, only_if_spare: bool = False
    ) -> tuple[bytes, bytes] | None:
        """Pop from the first of these lists to have an entry, without taking up a pooled connection.

        With `only_if_spare`, it raises Unavailable and opens none if the server has few connections left.
        """
        return run_sync(self._calls().wait(keys, seconds, self.move_damaged, only_if_spare))

    def redis_py(self) -> redis.Redis:
        """An ordinary client of the same primary, for RQ's classes."""
        return self._calls().redis_py()

    def close(self) -> None:
        """Close every connection; one in use is closed when its call ends. A later call connects again."""
        if self._calls_by_pid:
            self._calls().close()
        for close in self.on_close:
            close()

    def _calls(self) -> Calls:
        return self._calls_by_pid.get(os.getpid()) or self._start_in_this_process()

    def _start_in_this_process(self) -> Calls:
        from lanework.queues.connection.calls import Calls
        from lanework.queues.connection.discovery import Topology

        pid, known = os.getpid(), self._calls_by_pid
        # A forked child drops its parent's connections, and keeps what its parent learned of the servers.
        inherited = [calls for other in list(known) if other != pid and (calls := known.pop(other, None))]
        if inherited:
            topology = inherited[0].topology
        else:
            topology = Topology(self.address, self.timeout, check=self.checks_server)
        return known.setdefault(pid, Calls(topology, self.pool_size, self.queue_listener))
