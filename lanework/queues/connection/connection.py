"""One socket to one server. hiredis packs the requests and parses the replies."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import hiredis

from lanework.queues.connection.errors import Outage, Silence, outage_of
from lanework.queues.connection.url import Endpoint, Tls
from lanework.values.errors import ConfigError

if TYPE_CHECKING:
    from ssl import SSLContext

pack: Callable[[tuple[Any, ...]], bytes] = hiredis.pack_command

_READ_SIZE = 65536


class Connection:
    def __init__(self, sock: socket.socket, endpoint: Endpoint) -> None:
        self.socket = sock
        self.endpoint = endpoint
        self.has_replicas = False
        self.replicas_known_until = float("-inf")
        self._reader = hiredis.Reader()

    def exchange(self, request: bytes, count: int = 1, *, blocks_for: float = 0) -> list[Any]:
        """Send `count` packed commands and read their replies. An error reply is returned, not raised."""
        sock, reader = self.socket, self._reader
        replies: list[Any] = []
        try:
            try:
                # Not sendall, whose timeout covers a whole large request, however well it is going.
                sent = sock.send(request)
                while sent < len(request):
                    sent += sock.send(memoryview(request)[sent:])
            except TimeoutError:
                raise
            except OSError:
                pass  # The server has hung up. Reading fails too, but first brings the reason that it gave.
            if blocks_for:
                timeout = sock.gettimeout() or 0
                sock.settimeout(timeout + blocks_for)
            while len(replies) < count:
                if not (data := sock.recv(_READ_SIZE)):
                    raise ConnectionResetError("the connection was closed")
                reader.feed(data)
                while (reply := reader.gets()) is not False:
                    replies.append(reply)
            if blocks_for:
                sock.settimeout(timeout)
        except hiredis.ProtocolError:
            raise Outage(f"{self.endpoint} does not answer as Redis does; check the port") from None
        except OSError as error:
            # A server that turns a client away says why once, and hangs up.
            if replies and isinstance(replies[0], hiredis.ReplyError):
                if outage := outage_of(replies[0]):
                    raise outage from None
                return replies[:1] * count
            raise _explain(error, self.endpoint) from None
        return replies

    def is_open(self) -> bool:
        """Whether the server has left this idle connection alone. It costs no round trip."""
        timeout = self.socket.gettimeout()
        self.socket.setblocking(False)
        try:
            # Below TLS, where any byte on an idle connection is a goodbye as well.
            socket.socket.recv(self.socket, 1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self.socket.settimeout(timeout)
        return False

    def close(self) -> None:
        # No shutdown(): after a fork that would end the other process's connection too.
        self.socket.close()

    def __del__(self) -> None:
        if hasattr(self, "socket"):  # __init__ may have been interrupted.
            self.close()


def connect(endpoint: Endpoint, tls: "SSLContext | None", timeout: float) -> Connection:
    try:
        with ExitStack() as on_failure:
            if endpoint.port is None:
                sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                sock.settimeout(timeout)
                sock.connect(endpoint.host)
            else:
                sock = on_failure.enter_context(
                    socket.create_connection((endpoint.host, endpoint.port), timeout)
                )
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if tls:
                sock = tls.wrap_socket(sock, server_hostname=endpoint.host)
            on_failure.pop_all()
    except OSError as error:
        raise _explain(error, endpoint) from None
    return Connection(sock, endpoint)


def tls_context(tls: Tls) -> "SSLContext":
    import ssl

    try:
        context = ssl.create_default_context(cafile=tls.ca_certs, capath=tls.ca_path)
        if tls.certfile:
            context.load_cert_chain(tls.certfile, tls.keyfile, tls.key_password)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"A TLS file in the Redis URL cannot be loaded ({error}). "
            "Check ssl_ca_certs, ssl_certfile, ssl_keyfile and ssl_password."
        ) from None
    context.check_hostname = tls.check_hostname
    context.verify_mode = ssl.CERT_REQUIRED if tls.verify else ssl.CERT_NONE
    return context


def _explain(error: OSError, endpoint: Endpoint) -> Exception:
    tls_reason = getattr(error, "reason", None) or ""
    if tls_reason == "CERTIFICATE_VERIFY_FAILED":
        return ConfigError(
            f"The TLS certificate of Redis at {endpoint} is not trusted "
            f"({getattr(error, 'verify_message', tls_reason)}). Use a host name that it covers and name its "
            "authority with ?ssl_ca_certs=FILE, or accept any certificate with ?ssl_cert_reqs=none."
        )
    if "CERTIFICATE" in tls_reason or "UNKNOWN_CA" in tls_reason:
        return ConfigError(
            f"Redis at {endpoint} wants a client certificate that it trusts. "
            "Give one with ?ssl_certfile=FILE&ssl_keyfile=FILE."
        )
    if tls_reason == "WRONG_VERSION_NUMBER":
        return ConfigError(f"Redis at {endpoint} does not speak TLS. Start the URL with redis, not rediss.")
    if isinstance(error, TimeoutError):
        step = "the TLS handshake" if "handshake" in str(error) else "in time"
        return Silence(f"{endpoint} did not answer {step}")
    return Outage(f"{endpoint}: {error.strerror or error}")
