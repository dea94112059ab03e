"""Finds the user's app from `module[:attribute]`."""

import importlib
import os
import sys
import traceback
from pathlib import Path

from lanework.app import App
from lanework.tasks.module_names import dotted_name, import_root, is_on_search_path, is_source_folder
from lanework.tasks.workflows.handlers import describe_handlers
from lanework.values.errors import ConfigError, LaneworkError

START_DIRECTORY = os.getcwd()
"""Where new processes look for the app, even after it or a job has changed directory."""


def load_app(spec: str) -> App:
    """The module is looked for in the working directory first, and in `src` last. A file's path works too."""
    app = _find_app(spec)
    describe_handlers(app)  # A handler that is given by its name can be checked only now.
    return app


def _find_app(spec: str) -> App:
    path, _, attribute = spec.partition(":")
    if os.getcwd() not in sys.path[:1]:
        sys.path.insert(0, os.getcwd())
    name = _make_importable(path)
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise ConfigError(f"{spec!r} does not name an app. Write it as module or module:attribute.")
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise ConfigError(_import_problem(name, error)) from None

    if attribute:
        if isinstance(app := getattr(module, attribute, None), App):
            return app
        raise ConfigError(f"{name} has no App named {attribute!r}.")
    apps = {id(value): value for value in vars(module).values() if isinstance(value, App)}
    if len(apps) == 1:
        return apps.popitem()[1]
    if isinstance(app := getattr(module, "app", None), App):
        return app
    if apps:
        raise ConfigError(f"{name} has several apps. Choose one with -A {name}:NAME.")
    raise ConfigError(f"{name} has no App. Add `app = App()` to it.")


def _make_importable(path: str) -> str:
    """Returns the name under which the project's own code imports the module, so that it runs only once."""
    here, name = Path.cwd(), path.replace(os.sep, ".")
    if path.endswith(".py") and os.path.isfile(path):
        file = Path(os.path.abspath(path))  # A link inside the project keeps its own name.
        file = file if file.is_relative_to(here) else file.resolve()
        if (root := import_root(file)) != here:
            sys.path.insert(1, str(root))
        return dotted_name(file, root)
    if is_source_folder(source := here / "src"):
        if is_on_search_path(source):
            return name.removeprefix("src.")
        sys.path.append(str(source))
    return name


def _import_problem(name: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name and f"{name}.".startswith(f"{error.name}."):
        return f"There is no module {name!r} in {os.getcwd()} or on Python's path."
    # No source line is shown: it could hold a URL with its password.
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<", os.path.dirname(importlib.__file__)))
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    cause = str(error) if isinstance(error, LaneworkError) else f"{type(error).__name__}: {error}"
    return f"Cannot import {name}{where}. {cause}"
