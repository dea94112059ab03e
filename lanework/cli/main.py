"""The `lanework` command: finds the subcommand, and turns errors into one line and an exit status."""

import atexit
import gc
import importlib
import io
import re
import sys
from difflib import get_close_matches
from typing import Any, NoReturn

import click

from lanework.cli import options
from lanework.cli.bare_output import print_line
from lanework.values.errors import LaneworkError, Unavailable

FAILED, BAD_USAGE, UNAVAILABLE, INTERRUPTED = 1, 2, 3, 130

# Each is imported when it is called, so that a worker does not wait for the others' libraries.
_SECTIONS = {
    "Run": {
        "dev": "dev:dev",
        "worker": "processes:worker",
        "scheduler": "processes:scheduler",
        "web": "web:web",
    },
    "Look": {"status": "status:status", "job": "job:job", "find": "find:find", "check": "check:check"},
    "Change jobs": {
        "enqueue": "enqueue:enqueue",
        "signal": "signal:signal",
        "tick": "tick:tick",
        "failed": "failed:failed",
        "cancel": "bulk:cancel",
        "wake": "bulk:wake",
    },
    "Control queues": {
        "pause": "admin:pause",
        "resume": "admin:resume",
        "close": "admin:close",
        "open": "admin:reopen",
        "drain": "drain:drain",
        "shards": "shards:shards",
    },
}
_COMMANDS = {name: place for section in _SECTIONS.values() for name, place in section.items()}
# A URL typed in the wrong place comes back in messages that know nothing of URLs.
_PASSWORD = re.compile(r"(//[^\s:/@]*:)\S*(?=@)|(password=)[^\s&']*")
# Click 8.1 has no such error, and prints the help itself.
_NO_ARGUMENTS: Any = getattr(click.exceptions, "NoArgsIsHelpError", ())


class _Lanework(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in self.commands:  # added by an integration
            return self.commands[cmd_name]
        if cmd_name not in _COMMANDS:
            close = get_close_matches(cmd_name, self.list_commands(ctx), n=1)
            ctx.fail(f"There is no command {cmd_name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"lanework.cli.commands.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {title: list(names) for title, names in _SECTIONS.items()} | {"More": list(self.commands)}
        for title, names in sections.items():
            if rows := [(f"{name:<9}", self.get_command(ctx, name).get_short_help_str(70)) for name in names]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("standalone_mode", True):
            return super().main(*args, **kwargs)
        kwargs["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **kwargs))
        except _NO_ARGUMENTS as error:
            error.show()
            sys.exit(BAD_USAGE)
        except click.UsageError as error:
            hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
            _stop(error.format_message() + hint, BAD_USAGE)
        except click.ClickException as error:
            _stop(error.format_message(), error.exit_code)
        except LaneworkError as error:
            message = " ".join([str(error), *getattr(error, "__notes__", ())])
            _stop(message, UNAVAILABLE if isinstance(error, Unavailable) else FAILED)
        except click.Abort:
            sys.exit(INTERRUPTED)


def _stop(message: str, status: int) -> NoReturn:
    line = _PASSWORD.sub(r"\1\2***", " ".join(message.split()))
    print_line(f"Error: {line}", stderr=True)
    sys.exit(status)


@click.group(
    "lanework",
    cls=_Lanework,
    context_settings={
        "auto_envvar_prefix": "LANEWORK",
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
    },
)
@options.connection
@click.version_option(package_name="lanework", message="lanework %(version)s", allow_from_autoenv=False)
def cli() -> None:
    """A Redis task queue whose jobs keep their order through retries and crashes.

    Start with `lanework dev -A tasks`, where tasks.py holds your App.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's text may not fit the locale
    atexit.register(gc.freeze)  # Python would otherwise search every module for garbage as it exits.
    cli(prog_name="lanework")
