"""Which functions can be tasks, and what they are called."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanework.values.errors import ConfigError


def check_function(function: object) -> None:
    if not callable(function) or not hasattr(function, "__name__"):
        raise ConfigError(
            "@app.task goes on a function, and takes its options by keyword: @app.task(name=...)."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{function.__name__} yields, so calling it would run nothing. A task must return.")


def default_name(function: Callable[..., Any]) -> str:
    module = function.__module__
    return f"{_script_name(module) if module in ('__main__', '__mp_main__') else module}.{function.__name__}"


def _script_name(module: str) -> str:
    """A script that enqueues its own tasks must name them as a worker that imports it from here will."""
    script = sys.modules[module]
    if script.__spec__:
        return script.__spec__.name
    if not (file := getattr(script, "__file__", None)):
        return "__main__"
    path, here = Path(file).resolve().with_suffix(""), Path.cwd().resolve()
    return ".".join(path.relative_to(here).parts) if path.is_relative_to(here) else path.name


@dataclass(frozen=True, eq=False)
class Origin:
    """Tells a module that is imported again from a second function that takes the same name."""

    function: Callable[..., Any]
    place: tuple[str, int] | None
    imported_as: object

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Origin:
        inner = inspect.unwrap(function)
        if not inspect.isfunction(inner):
            return cls(function, None, None)
        place = (str(Path(inner.__code__.co_filename).absolute()), inner.__code__.co_firstlineno)
        return cls(function, place, inner.__globals__.get("__spec__"))

    def is_repeated_by(self, other: Origin) -> bool:
        imported_again = self.place == other.place and self.imported_as is not other.imported_as
        return imported_again or self.function is other.function
