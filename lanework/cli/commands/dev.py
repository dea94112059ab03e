"""`dev`: everything that an app needs while it is being written, in one terminal."""

import shutil
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from lanework.app import App
from lanework.cli import options
from lanework.cli.commands import processes
from lanework.cli.commands.web import DEFAULT_HOST, DEFAULT_PORT, MISSING_EXTRA, has_web_extra
from lanework.local_redis import LocalRedis
from lanework.values.errors import ConfigError
from lanework.workers import logs
from lanework.workers.logs import log
from lanework.workers.processes import ManagedProcess, describe_exit

_FOLDER = Path(".lanework")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 10


@click.command()
@processes.queues
@options.connection
@processes.capacity
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    show_envvar=True,
    help=f"For the web pages. By default {DEFAULT_PORT}, or a free one if that is taken.",
)
@click.option("--web/--no-web", default=True, show_envvar=True, help="Whether to serve the web pages.")
@options.logging
def dev(queues: tuple[str, ...], port: int | None, web: bool, **settings: Any) -> None:
    """Run a worker, the scheduler and the web pages in one terminal.

    Where no Redis is configured or listening, this starts one at the default address, with its data in
    .lanework/ in the working directory. Ctrl-C stops everything.
    """
    spec = options.required_app_spec()
    with ExitStack() as stack:
        app, is_private = _open_app_with_redis(stack)
        signals: list[int] = []
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _: signals.append(number))
        logs.configure(settings["log_level"], settings["log_format"])
        if is_private:
            log.info(
                "Started a private Redis at %s. Its data is in %s.",
                app.store.client.safe_url,
                _FOLDER.absolute(),
            )
        commands = {"worker": ["--", *queues], "scheduler": []}
        if web and has_web_extra():
            commands["web"] = ["--host", DEFAULT_HOST, "--port", str(port or _web_port())]
        elif web:
            log.info(MISSING_EXTRA)
        environment = {f"LANEWORK_{name.upper()}": str(v) for name, v in settings.items() if v is not None}
        environment |= {
            "LANEWORK_APP": spec,
            "LANEWORK_REDIS_URL": app.store.client.url,
            "LANEWORK_BURST": "",
        }
        app.store.server.now()  # If Redis is down, say so once, before three processes do.
        running: dict[str, ManagedProcess] = {}
        stack.callback(_stop, running, settings["shutdown_grace"] + _EXIT_SECONDS, signals)
        for name, arguments in commands.items():
            running[name] = ManagedProcess(
                ["lanework", name, *arguments], environment=environment, orphan_signal=signal.SIGTERM
            )
        _watch(running, signals)


def _open_app_with_redis(stack: ExitStack) -> tuple[App, bool]:
    """The app may use Redis while it is imported, and only then shows whether it names one of its own.

    So a private Redis starts first, and is undone if it was not needed. Also returns whether it stays.
    """
    had_data = _FOLDER.exists()
    private = stack.enter_context(ExitStack())
    server = failure = None
    try:
        if server := _private_redis(App(options.url_option())):
            private.enter_context(server)
    except ConfigError as error:
        failure = error
    app = options.open_app(uses_code=True)
    if not app.configured_url:
        if failure:
            raise failure
        return app, server is not None
    private.close()
    if server and not had_data:
        shutil.rmtree(_FOLDER, ignore_errors=True)
    return app, False


def _private_redis(app: App) -> LocalRedis | None:
    address = urlsplit(app.store.client.url)
    if app.configured_url or not address.port:
        return None
    try:
        socket.create_connection((address.hostname, address.port), timeout=2).close()
    except OSError:
        try:
            _FOLDER.mkdir(exist_ok=True)
            (_FOLDER / ".gitignore").write_text("*\n")
        except OSError as error:
            raise ConfigError(
                f"Cannot keep Redis's data in {_FOLDER.absolute()}: {error.strerror}."
            ) from None
        return LocalRedis(port=address.port, directory=_FOLDER / "redis", durable=True)
    return None


def _web_port() -> int:
    """The app's own development server is often on the default port."""
    try:
        probe = socket.create_server((DEFAULT_HOST, DEFAULT_PORT))
    except OSError:
        probe = socket.create_server((DEFAULT_HOST, 0))
    with probe:
        return int(probe.getsockname()[1])


def _watch(running: dict[str, ManagedProcess], signals: list[int]) -> None:
    while not signals:
        for name, process in running.items():
            if (code := process.exit_code()) is not None:
                raise ConfigError(f"`lanework {name}` {describe_exit(code)}, so everything was stopped.")
        time.sleep(_POLL_SECONDS)


def _stop(running: dict[str, ManagedProcess], timeout: float, signals: list[int]) -> None:
    for process in running.values():
        process.send(signal.SIGTERM)
    began = time.monotonic()
    for process in running.values():
        while process.exit_code(_POLL_SECONDS) is None:
            # A wrapper can pass on the Ctrl-C that we also got, so only a later one means "now".
            if time.monotonic() - began < 1:
                signals.clear()
            if signal.SIGINT in signals or time.monotonic() - began > timeout:
                process.kill()
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
