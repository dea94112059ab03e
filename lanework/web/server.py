"""Serves the web app as a process of its own."""

import errno
import logging
import signal
import socket
import threading
from types import FrameType
from typing import Any

import waitress

from lanework.app import App
from lanework.values.encoding.strict_json import MAX_JSON
from lanework.values.errors import ConfigError
from lanework.web.events import StreamPlaces
from lanework.web.factory import assemble
from lanework.web.guard import Guard, is_loopback

log = logging.getLogger("lanework.web")

# Waitress stores a whole body before the app sees the request, so it must refuse a huge one itself. It
# counts a chunked body's framing, which the margin allows for.
_MAX_BODY = MAX_JSON + 64 * 1024
_THREADS, _EVENT_STREAMS, _MOST_CONNECTIONS = 8, 100, 500
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EADDRNOTAVAIL)


def serve(app: App, host: str, port: int) -> None:
    """Answer requests until SIGTERM or SIGINT. It needs no Redis to start."""
    server = listen(app, host, port)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _stop)
        signal.signal(signal.SIGINT, _stop)
    try:
        addresses = getattr(server, "effective_listen", None) or [
            (server.effective_host, server.effective_port)
        ]
        for address, bound in addresses:
            log.info("Serving on http://%s:%s", f"[{address}]" if ":" in address else address, bound)
        server.run()  # At SystemExit, it gives the requests under way 5 s to finish.
    finally:
        server.close()


def listen(app: App, host: str, port: int) -> Any:
    """A waitress server that is bound but does not run yet."""
    host = host.strip().strip("[]")
    guard = Guard(own_server=True)
    if not guard.has_password and not is_loopback(host):
        raise ConfigError(
            f"Without a password, anyone who reaches {host!r} could read and cancel jobs. "
            "Set LANEWORK_WEB_PASSWORD, or listen on 127.0.0.1."
        )
    if not 0 <= port <= 65535:
        raise ConfigError(f"The port must be between 0 and 65535, not {port}.")

    def add_threads(streams: int) -> None:
        server.task_dispatcher.set_thread_count(_THREADS + streams)

    web = assemble(app, guard, StreamPlaces(_EVENT_STREAMS, add_threads))
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that waits
    try:
        server: Any = waitress.create_server(
            web,
            **_address(host, port),
            threads=_THREADS,
            connection_limit=_MOST_CONNECTIONS,
            ident="lanework",
            asyncore_use_poll=True,
            max_request_body_size=_MAX_BODY,
            clear_untrusted_proxy_headers=False,  # the guard looks for them, to notice a proxy
        )
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port."
        ) from None
    return server


def _address(host: str, port: int) -> dict[str, Any]:
    """As waitress takes it. Its own IPv6 sockets refuse IPv4, so this binds those itself."""
    if ":" not in host:
        return {"host": "127.0.0.1" if host.lower() == "localhost" else host, "port": port}
    try:
        return {"sockets": [_dual_stack_socket(host, port)]}
    except OSError as error:
        if host == "::" and error.errno in _NO_IPV6:
            return {"host": "0.0.0.0", "port": port}
        raise


def _dual_stack_socket(host: str, port: int) -> socket.socket:
    bound = socket.socket(socket.AF_INET6)
    try:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        bound.bind(socket.getaddrinfo(host, port, socket.AF_INET6)[0][4])
    except OSError:
        bound.close()
        raise
    return bound


def _stop(number: int, frame: FrameType | None) -> None:
    # Heroku may send the signal again, which must not cut the wait for open requests short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise SystemExit(0)
