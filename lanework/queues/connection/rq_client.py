"""An ordinary redis-py client that follows the primary, for RQ's classes and tools."""

import socket
from typing import Any

import redis

from lanework.queues.connection.discovery import Topology
from lanework.queues.connection.errors import Outage

_POOL_SIZE = 2
_WRONG_NODE = (
    redis.exceptions.ReadOnlyError,
    redis.exceptions.AskError,
    redis.exceptions.MovedError,
    redis.exceptions.TryAgainError,
    redis.exceptions.ClusterDownError,
)


def make_client(topology: Topology, timeout: float) -> redis.Redis:
    class PrimaryConnection(redis.Connection):
        def _connect(self) -> socket.socket:
            try:
                connection = topology.connect()
            except Outage as outage:
                where = topology.address.safe_url
                raise redis.ConnectionError(f"Redis at {where} is unavailable: {outage}.") from None
            # redis-py takes over the socket, already logged in, so it never holds the password.
            sock, connection.socket = connection.socket, socket.socket()
            self.host, self.port = connection.endpoint.host, connection.endpoint.port or 0
            return sock

        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except _WRONG_NODE as error:
                # redis-py drops the connection on this error, and the next one finds the primary afresh.
                self.disconnect()  # type: ignore[no-untyped-call]
                raise redis.ConnectionError(f"The Redis primary has moved: {error}") from None

    pool = redis.BlockingConnectionPool(  # type: ignore[no-untyped-call]
        connection_class=PrimaryConnection,
        max_connections=_POOL_SIZE,
        timeout=None,
        protocol=2,
        driver_info=None,
        socket_timeout=timeout,
    )
    return redis.Redis(connection_pool=pool)
