"""Options that several commands share, and the app that they lead to."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from lanework.app import App
from lanework.cli import values
from lanework.queues.admin.operators import acting_as
from lanework.queues.connection.url import parse_url
from lanework.workers.loading import load_app

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Command], Command]

# `--redis-url` beats App(url=...), which LANEWORK_REDIS_URL does not. This carries it to the commands that
# `dev` and `scheduler` start, and keeps it off their command lines.
_INHERITED_URL = "_LANEWORK_REDIS_URL_OPTION"


def together(*decorators: Decorator[Any]) -> Decorator[Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def setting(flag: str, *names: str, **details: Any) -> Decorator[Command]:
    """An option with one variable for all commands: --log-level is LANEWORK_LOG_LEVEL."""
    variable = "LANEWORK_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag,
        *names,
        envvar=variable,
        allow_from_autoenv=False,
        show_envvar=True,
        show_default=True,
        **details,
    )


def explicit(*names: str, **details: Any) -> Decorator[Command]:
    """An option that says what to change. A forgotten variable must never do that, so it has none."""
    return click.option(*names, allow_from_autoenv=False, **details)


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[f"lanework.{option.name}"] = value


def _anywhere(*names: str, **details: Any) -> Decorator[Command]:
    return explicit(*names, type=values.name, expose_value=False, callback=_remember, **details)


connection: Decorator[Any] = together(
    _anywhere("-A", "--app", metavar="MODULE[:NAME]", help="Where your App is.  [env var: LANEWORK_APP]"),
    _anywhere("--redis-url", metavar="URL", help="The Redis to use.  [env var: LANEWORK_REDIS_URL]"),
)
logging: Decorator[Any] = together(
    setting(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error", "critical"], case_sensitive=False),
        metavar="LEVEL",
        help="debug, info, warning, error or critical. By default the app's own level, else info.",
    ),
    setting(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
        help="How log lines are written.",
    ),
)
as_json: Decorator[Any] = setting("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def app_spec() -> str | None:
    return click.get_current_context().meta.get("lanework.app") or os.environ.get("LANEWORK_APP") or None


def required_app_spec() -> str:
    if spec := app_spec():
        return spec
    example = "tasks" if os.path.isfile("tasks.py") else "MODULE"
    raise click.UsageError(
        f"This command runs your tasks. Say where they are: -A {example}, or LANEWORK_APP."
    )


def url_option() -> str | None:
    return click.get_current_context().meta.get("lanework.redis_url") or os.environ.get(_INHERITED_URL)


def open_app(*, uses_code: bool = False) -> App:
    """The user's app if one is named, as it may know the URL, and otherwise an app with no tasks.

    With `--redis-url`, only a command that `uses_code` imports it. The others work while it is broken.
    """
    url, spec = url_option(), app_spec()
    if url:
        parse_url(url)
        os.environ["LANEWORK_REDIS_URL"] = os.environ[_INHERITED_URL] = url
    app = load_app(spec) if spec and (uses_code or not url) else App()
    if url:
        app.use_url(url)
    context, user = click.get_current_context(), os.environ.get("USER") or "an operator"
    context.call_on_close(app.store.client.close)
    context.with_resource(acting_as(f"{user} at the command line"))
    return app
